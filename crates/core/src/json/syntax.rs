//! JSON syntax errors, and the rules for the content of a string.

use std::fmt;

/// The deepest nesting accepted, counting the record itself.
pub(super) const MAX_DEPTH: usize = 128;

/// Why text is not JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SyntaxError {
    CutOff,
    TooDeep,
    Unexpected,
    BadString,
}

impl fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CutOff => f.write_str("the JSON is cut off"),
            Self::TooDeep => write!(f, "the JSON is nested deeper than {MAX_DEPTH} levels"),
            Self::Unexpected => f.write_str("not valid JSON: unexpected character"),
            Self::BadString => f.write_str("not valid JSON: a string holds a control character or a bad escape"),
        }
    }
}

/// The position of the first quote, backslash or control character from `at`, or the end.
#[inline(always)]
pub(super) fn next_special(bytes: &[u8], mut at: usize) -> usize {
    #[cfg(target_arch = "x86_64")]
    while let Some(block) = bytes.get(at..at + 16) {
        let found = specials(block.try_into().expect("16 bytes"));
        if found != 0 {
            return at + found.trailing_zeros() as usize;
        }
        at += 16;
    }
    while bytes.get(at).is_some_and(|&byte| !is_special(byte)) {
        at += 1;
    }
    at
}

fn is_special(byte: u8) -> bool {
    byte == b'"' || byte == b'\\' || byte < 0x20
}

/// A bit for each byte of the block that [`is_special`].
#[cfg(target_arch = "x86_64")]
#[inline(always)]
#[allow(unsafe_code)]
fn specials(block: &[u8; 16]) -> u32 {
    use std::arch::x86_64::*;
    // SAFETY: every x86-64 processor has SSE2, and the unaligned load reads the 16 bytes of `block`.
    unsafe {
        let bytes = _mm_loadu_si128(block.as_ptr().cast());
        let quote = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'"' as i8));
        let backslash = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'\\' as i8));
        let control = _mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(0x1f)), bytes);
        _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(quote, backslash), control)) as u32
    }
}

/// Decodes the escape that `bytes` starts with: its character, and its length in the input.
pub(super) fn escape(bytes: &[u8]) -> Result<(char, usize), SyntaxError> {
    let unit = |at: usize| {
        let digits = bytes.get(at..at + 4).ok_or(SyntaxError::CutOff)?;
        digits
            .iter()
            .try_fold(0, |sum, &digit| Some(sum * 16 + char::from(digit).to_digit(16)?))
            .ok_or(SyntaxError::BadString)
    };
    let simple = match bytes.get(1).ok_or(SyntaxError::CutOff)? {
        &byte @ (b'"' | b'\\' | b'/') => char::from(byte),
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        b'u' => {
            let high = unit(2)?;
            if let Some(single) = char::from_u32(high) {
                return Ok((single, 6));
            }
            if high >= 0xDC00 || !bytes[6..].starts_with(b"\\u") {
                return Err(SyntaxError::BadString);
            }
            let low = unit(8)?.checked_sub(0xDC00).filter(|low| *low < 0x400).ok_or(SyntaxError::BadString)?;
            return char::from_u32(0x10000 + ((high - 0xD800) << 10) + low)
                .map(|c| (c, 12))
                .ok_or(SyntaxError::BadString);
        }
        _ => return Err(SyntaxError::BadString),
    };
    Ok((simple, 2))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vector_search_agrees_with_the_plain_one_for_every_byte_and_position() {
        for byte in 0..=255 {
            for position in 0..40 {
                let mut bytes = [b'a'; 40];
                bytes[position] = byte;
                for from in [0, 7, 24, 25, 39, 40] {
                    let expected = if is_special(byte) && from <= position { position } else { 40 };
                    assert_eq!(next_special(&bytes, from), expected);
                }
            }
        }
    }
}
