//! What it means for a text to mention a term. Stored indexes depend on [`fold`] and [`any_reading`].

use crate::json::{Value, strings};

/// A payload is JSON, and one of its strings can be JSON again.
const JSON_LAYERS: u32 = 2;

/// What someone searches for. It is found whatever its capitals, and however JSON escaped it.
#[derive(Default)]
pub struct Term {
    lowered: String,
    /// A buffer that is reused, so that a text costs no allocation.
    text: String,
}

impl Term {
    pub fn new(term: &str) -> Self {
        let mut lowered = String::new();
        lower_case(term.trim(), &mut lowered);
        Self { lowered, text: String::new() }
    }

    pub fn lowered(&self) -> &str {
        &self.lowered
    }

    pub fn is_in(&mut self, text: &str) -> bool {
        any_reading(text, &mut |reading| {
            lower_case(reading, &mut self.text);
            self.text.contains(&self.lowered)
        })
    }
}

/// Whether `test` holds for the text as it stands or, if it is JSON with escapes, for one of its keys or strings.
pub(super) fn any_reading(text: &str, test: &mut impl FnMut(&str) -> bool) -> bool {
    in_text(text, JSON_LAYERS, test)
}

fn in_text(text: &str, layers: u32, test: &mut impl FnMut(&str) -> bool) -> bool {
    // What has no backslash has no escapes, so it is in the text as it stands.
    let has_escapes = |text: &str| text.contains('\\');
    test(text)
        || (layers > 0
            && has_escapes(text)
            && Value::parse(text).is_ok()
            && strings(text).any(|(_, string)| has_escapes(string.raw()) && in_text(&string.text(), layers - 1, test)))
}

/// Lower-cases each letter without context, so that a term's last letter is lowered as it would be within a word.
fn lower_case(text: &str, lowered: &mut String) {
    convert(text, lowered, char::to_lowercase);
}

/// Gives one spelling to all the letters that `ILIKE`, `lower`, `upper` or a [`Term`] take to be the same.
pub(super) fn fold(text: &str, folded: &mut String) {
    convert(text, folded, |letter| letter.to_lowercase().flat_map(char::to_uppercase).flat_map(char::to_lowercase));
}

/// Replaces `out` with the text, with ASCII in lower case and each other character as `other` gives it.
fn convert<I: Iterator<Item = char>>(text: &str, out: &mut String, other: impl Fn(char) -> I) {
    out.clear();
    if text.is_ascii() {
        out.push_str(text);
    } else {
        for character in text.chars() {
            if character.is_ascii() { out.push(character) } else { out.extend(other(character)) }
        }
    }
    out.make_ascii_lowercase();
}

#[cfg(test)]
mod tests {
    use arrow::array::StringArray;
    use arrow::compute::kernels::comparison::ilike;

    fn fold(text: &str) -> String {
        let mut folded = String::new();
        super::fold(text, &mut folded);
        folded
    }

    #[test]
    fn letters_that_any_comparison_takes_for_the_same_fold_alike() {
        let has_case = |letter: &char| letter.to_lowercase().ne([*letter]) || letter.to_uppercase().ne([*letter]);
        let letters: Vec<String> = (char::MIN..=char::MAX).filter(has_case).map(String::from).collect();
        let all = StringArray::from_iter_values(&letters);
        for letter in &letters {
            let matches = ilike(&all, &StringArray::new_scalar(letter)).unwrap();
            let matched = matches.values().set_indices().map(|index| letters[index].clone());
            for same in matched.chain([letter.to_lowercase(), letter.to_uppercase()]) {
                assert_eq!(fold(&same), fold(letter), "{letter} and {same}");
            }
        }
    }
}
