//! What writing systems say about a line's width, its direction and its ends.

use unicode_bidi::{BidiClass, bidi_class};

/// Whether a character is Chinese or Japanese, or of their punctuation. Those need no spaces.
pub(crate) fn is_unspaced(character: char) -> bool {
    matches!(character, '\u{2e80}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{ff00}'..='\u{ffef}' | '\u{20000}'..='\u{3ffff}')
}

/// How many more of the letters are written from right to left than from left to right.
pub(crate) fn right_to_left_lead(characters: impl Iterator<Item = char>) -> isize {
    let vote = |character| match bidi_class(character) {
        BidiClass::R | BidiClass::AL => 1,
        BidiClass::L => -1,
        _ => 0,
    };
    characters.map(vote).sum()
}

/// The width of a text in a typical proportional face.
pub(super) fn width_in_ems(text: &str) -> f64 {
    let advance = |character: char| match character {
        _ if is_unspaced(character) || character.is_alphabetic() && character > '\u{abff}' => 1.0,
        ' ' | '.' | ',' | ':' | ';' | '\'' | 'i' | 'j' | 'l' | 'I' => 0.27,
        'f' | 'r' | 't' | '-' | '(' | ')' => 0.34,
        'm' | 'w' | 'M' | 'W' => 0.8,
        _ if character.is_uppercase() => 0.68,
        _ => 0.53,
    };
    text.chars().map(advance).sum()
}

/// Whether a text is mostly letters, as prose is and a column of figures is not.
pub(super) fn is_wordy(text: &str) -> bool {
    let letters = text.chars().filter(|character| character.is_alphabetic()).count();
    2 * letters > text.chars().filter(|character| !character.is_whitespace()).count()
}

pub(super) fn ends_sentence(text: &str) -> bool {
    let unquoted = text.trim_end_matches(['"', '\'', '”', '’', '»', ')', '）', '」', '』']);
    unquoted.ends_with(['.', '!', '?', ':', '…', '。', '！', '？', '：', '؟', '।'])
}

/// Whether a sentence plainly runs on from the end of `before` into `after`.
pub(super) fn runs_on(before: &str, after: &str) -> bool {
    !ends_sentence(before)
        && (after.starts_with(char::is_lowercase) || before.ends_with([',', '，', '、']))
}

/// The first part of a text that cannot be broken across lines.
pub(super) fn first_word(text: &str) -> &str {
    let first = text.chars().next().map_or(0, char::len_utf8);
    let end = text[first..].find(|character: char| character == ' ' || is_unspaced(character));
    &text[..end.map_or(text.len(), |end| first + end)]
}

/// What goes between two pieces of text that were set apart.
pub(crate) fn separator(before: &str, after: &str) -> &'static str {
    let [last, first] = [before.chars().next_back(), after.chars().next()];
    match last.zip(first) {
        Some((last, first)) if !is_unspaced(last) && !is_unspaced(first) => " ",
        _ => "",
    }
}
