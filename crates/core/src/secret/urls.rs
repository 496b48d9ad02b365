//! Finding the passwords of URLs within text. Programs print URLs as they were typed, so a password may hold
//! characters such as `/`, `#` and `@`, at which a URL parser would stop.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use itertools::Itertools;
use memchr::memmem::Finder;

use super::MASK;

/// A parameter whose name ends in one of these is a password, as in a JDBC URL.
const PASSWORD_PARAMETERS: [&str; 4] = ["password", "passwd", "pwd", "secret"];

/// The text with [`MASK`] for the password of each URL.
pub fn without_passwords(text: &str) -> Cow<'_, str> {
    match bytes_without_passwords(text.as_bytes()) {
        Cow::Borrowed(_) => text.into(),
        Cow::Owned(bytes) => String::from_utf8(bytes).expect("a password lies between ASCII characters").into(),
    }
}

/// Like [`without_passwords`], for text in any encoding that extends ASCII.
pub(crate) fn bytes_without_passwords(text: &[u8]) -> Cow<'_, [u8]> {
    let (mut masked, mut copied) = (Vec::new(), 0);
    for (start, url) in urls(text) {
        let login = login_password(&text[..start], url);
        let login_end = login.as_ref().map_or(0, |password| password.end);
        for password in login.into_iter().chain(parameter_passwords(url, login_end)) {
            if url[password.clone()] != *MASK.as_bytes() {
                masked.extend_from_slice(&text[copied..start + password.start]);
                masked.extend_from_slice(MASK.as_bytes());
                copied = start + password.end;
            }
        }
    }
    if masked.is_empty() {
        return text.into();
    }
    masked.extend_from_slice(&text[copied..]);
    masked.into()
}

/// The position of each URL, in text or in JSON, that may hold a password. May give false positives, never false
/// negatives.
pub(crate) fn suspect_urls(text: &[u8]) -> impl Iterator<Item = usize> {
    // JSON can write `@` or `=` as a backslash escape.
    let is_suspect = |(_, url): &(usize, &[u8])| memchr::memchr3(b'@', b'=', b'\\', url).is_some();
    urls(text).filter(is_suspect).map(|(start, _)| start)
}

/// Each URL from after its `://`, with its position. JSON may put backslashes before the slashes.
fn urls(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    static PLAIN: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("://"));
    static ESCAPED: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(":\\"));
    let after_slash = move |from: usize| {
        let slash = from + text[from..].iter().take_while(|byte| **byte == b'\\').count();
        (text.get(slash) == Some(&b'/')).then_some(slash + 1)
    };
    let colons = PLAIN.find_iter(text).merge(ESCAPED.find_iter(text));
    let separators = colons.filter_map(move |colon| Some((colon, after_slash(after_slash(colon + 1)?)?)));
    let pairs = separators.chain([(text.len(), text.len())]).tuple_windows();
    pairs.map(move |((_, start), (end, _))| (start, first_url(&text[start..end])))
}

/// The URL at the start of a text: up to a space or a closing quote.
fn first_url(text: &[u8]) -> &[u8] {
    let closes =
        |at: usize| b"\"'".contains(&text[at]) && text.get(at + 1).is_some_and(|next| b",;:}])>".contains(next));
    let end = (0..text.len()).find(|&at| text[at].is_ascii_whitespace() || closes(at));
    &text[..end.unwrap_or(text.len())]
}

/// The password in `USER:PASSWORD@HOST`. `before` ends with the URL's scheme.
fn login_password(before: &[u8], url: &[u8]) -> Option<Range<usize>> {
    let before = &before[..before.iter().rposition(|byte| *byte == b':')?];
    if before.ends_with(b"file") {
        return None;
    }
    let is_web = before.ends_with(b"http") || before.ends_with(b"https");
    let colon = url.iter().position(|byte| b":/?#=,[\"".contains(byte)).filter(|at| url[*at] == b':')?;
    let mut parts = url[colon + 1..].split(|byte| *byte == b'@').peekable();
    let first = parts.next()?;
    // Neither `git@host:path@branch` nor `image:tag@sha256:digest` holds a login.
    if starts_with_port(first, is_web) || url.starts_with(b"git@") || parts.peek()?.starts_with(b"sha256:") {
        return None;
    }
    let mut end = colon + 1 + first.len();
    while let Some(part) = parts.next().filter(|part| parts.peek().is_some() && !starts_with_host(part)) {
        end += 1 + part.len();
    }
    (end > colon + 1).then_some(colon + 1..end)
}

/// Whether the text between a colon and an `@` is a port and more of the URL, as in `:4873/@scope`.
/// Outside HTTP a short path seldom contains `@`, so `42/xYz` counts as a password there.
fn starts_with_port(text: &[u8], is_web: bool) -> bool {
    let (digits, rest) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let goes_on = match rest {
        [b'|' | b'"' | b'\'' | b')' | b']' | b'>', ..] => true,
        [b'/' | b'\\' | b',', ..] if is_web => true,
        [b',', hosts @ ..] => hosts.contains(&b':'),
        [b'/' | b'\\', path @ ..] => path.is_empty() || path.iter().any(|byte| b"/?;".contains(byte)),
        [b'?' | b';' | b'#', ..] => rest.contains(&b'='),
        _ => false,
    };
    (2..=5).contains(&digits.len()) && goes_on
}

/// Whether the text between two `@` is a host and more of the URL, rather than more of the password.
fn starts_with_host(text: &[u8]) -> bool {
    let Some(end) = text.iter().position(|byte| b"/\\?;,".contains(byte)) else { return false };
    let (host, rest) = text.split_at(end);
    host.iter().any(|byte| b".:".contains(byte)) || rest.contains(&b'=') || rest.ends_with(b"/")
}

/// The values of the parameters after `from` that are passwords.
fn parameter_passwords(url: &[u8], from: usize) -> impl Iterator<Item = Range<usize>> {
    // An `=` in the path, as in `/is_secret=true/`, names a partition.
    let mut next = memchr::memchr3(b'?', b';', b'&', &url[from..]).map_or(url.len(), |query| from + query);
    std::iter::from_fn(move || {
        loop {
            let equals = next + memchr::memchr(b'=', &url[next..])?;
            let is_named =
                |name: &&str| url[equals.saturating_sub(name.len())..equals].eq_ignore_ascii_case(name.as_bytes());
            next = equals + 1;
            if !PASSWORD_PARAMETERS.iter().any(is_named) {
                continue;
            }
            let (start, rest) = (next, &url[next..]);
            // Braces let a JDBC password hold a semicolon.
            let braced = if rest.starts_with(b"{") { memchr::memchr(b'}', rest).unwrap_or(rest.len()) } else { 0 };
            next += memchr::memchr2(b'&', b';', &rest[braced..]).map_or(rest.len(), |end| braced + end);
            if let Some(last) = url[start..next].iter().rposition(|byte| !b"\"'\\".contains(byte)) {
                return Some(start..start + last + 1);
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn a_password_is_masked_however_it_was_typed() {
        let passwords =
            ["s3cret", "1234", "a/b+c=", "/ab/", "7/xYz", "2024#Summer", "p@ss", "p@ss/word", "a:b?c", "it's\"é"];
        for url in [
            "postgres://app:{}@db/x",
            "no route to redis://:{}@cache:6379, giving up",
            "'mysql+pymysql://me@server:{}@server.example.com:3306/x?ssl=a@b'",
            "https://ci:{}@registry.example.com/@scope/a and ftp://b:{}@c",
            r#"{"dsn":"postgres:\/\/app:{}@db\/x","mail":"a@b"}"#,
            "jdbc:postgresql://db:5432/x?user=app&password={}&ssl=true",
            "jdbc:sqlserver://db:1433;user=a@b;PWD={};encrypt=true",
            r#"connect("mongodb://db/x?sslPassword={}")"#,
        ] {
            for password in passwords {
                assert_eq!(without_passwords(&url.replace("{}", password)), url.replace("{}", MASK), "{password}");
            }
        }
    }

    #[test]
    fn a_password_may_start_like_a_port_or_stand_in_braces() {
        for password in ["42/xYzAbc", "2024,Summer"] {
            assert_eq!(without_passwords(&format!("postgres://app:{password}@db/x")), "postgres://app:***@db/x");
        }
        assert_eq!(
            without_passwords("jdbc:sqlserver://db;password={a;b};ssl=1"),
            "jdbc:sqlserver://db;password=***;ssl=1"
        );
    }

    #[test]
    fn a_port_or_a_path_is_no_password() {
        for text in [
            "http://host:4873/@scope/a",
            "http://[::1]:4873/@scope/a",
            "https://host:8443/users/a@example.com",
            "https://host:8443?email=a@example.com",
            "https://host/a:b@c",
            "https://host:8443/tool@1.2",
            "hdfs://host:8020/user/a@example.com/x",
            "postgres://app@db:5432/x and postgres://app:@db/x",
            "mongodb://one:27017,two:27017/x?user=a@b",
            "abfss://raw@lake.dfs.core.windows.net/is_secret=true/a",
            "git+ssh://git@example.com:team/tool.git@v1",
            "docker://ubuntu:22.04@sha256:ab12",
            "file://C:/Users/a@b/x",
            r#"{"url":"http://host:name","mail":"a@b"}"#,
            "<http://host:8080|a@b>, at 10:30 to a@b",
            "postgres://app:***@db/x?password=",
        ] {
            assert!(matches!(without_passwords(text), Cow::Borrowed(_)), "{text}");
        }
    }

    #[test]
    fn any_text_is_masked_without_a_panic_and_only_where_the_quick_search_points() {
        let pieces = ["://", r":\/\/", ":", "/", "@", "80", "é", " ", "?", "&", "password=", "\"", ",", "\\", "a.b"];
        let mut rng = StdRng::seed_from_u64(1);
        let mut changed = 0;
        for _ in 0..20_000 {
            let text: String = (0..rng.random_range(0..14)).map(|_| *pieces.choose(&mut rng).unwrap()).collect();
            if without_passwords(&text) != text {
                assert!(suspect_urls(text.as_bytes()).next().is_some(), "{text}");
                changed += 1;
            }
        }
        assert!(changed > 50, "{changed}");
    }
}
