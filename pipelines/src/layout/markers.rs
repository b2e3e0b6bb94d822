//! The bullets, numbers and words that begin list items, headings and captions.

use super::script::is_unspaced;

/// These are bullets wherever they begin a line.
const BULLETS: &str = "•◦▪▫‣⁃∙●○■□◆◇►▸➢➤";
/// These bullets are also the empty and the ticked boxes of a form.
const EMPTY_BOXES: [char; 3] = ['○', '□', '◇'];
const FULL_BOXES: [char; 3] = ['●', '■', '◆'];
/// These mark an item and say something of it, so they stay.
const TICKS: &str = "✓✔✗✘☐☑☒";
/// These may begin a line of prose too, and need a space after them.
const DASHES: [char; 4] = ['-', '–', '*', '·'];

const CAPTION_WORDS: [&str; 9] =
    ["figure", "fig.", "table", "tab.", "chart", "exhibit", "图表", "图", "表"];
/// Chinese has no space after the number. A sentence goes on with one of these, as in "图3所示".
const CHINESE_RUN_ONS: &str = "所中为是可给列显表展的和与及，、。";
const CHINESE_DIGITS: [char; 11] =
    ['一', '二', '三', '四', '五', '六', '七', '八', '九', '十', '百'];

/// The marker of a list item.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Marker {
    Bullet,
    /// A number and a full stop or a bracket, as Markdown has them.
    Number(u16),
    /// Any other, such as "(a)" or "[12]", which stays part of the text.
    Other,
}

/// The marker that a line begins with, and the text after it.
pub(super) fn list_item(line: &str) -> Option<(Marker, &str)> {
    if let Some(rest) = line.strip_prefix(|it| BULLETS.contains(it)) {
        return Some((Marker::Bullet, rest.trim_start()));
    }
    if line.starts_with(|it| TICKS.contains(it)) {
        return Some((Marker::Other, line));
    }
    let is_apart = |rest: &&str| rest.is_empty() || rest.starts_with(' ');
    if let Some(rest) = line.strip_prefix(DASHES) {
        // A recogniser puts no space before Chinese, and no prose begins with a middle dot.
        let is_bullet = is_apart(&rest) || line.starts_with('·');
        // Before an amount, a dash is its sign.
        let is_amount =
            rest.trim_start().starts_with(|it: char| it.is_numeric() || "$€£¥".contains(it));
        return (is_bullet && !(is_amount && line.starts_with(['-', '–'])))
            .then(|| (Marker::Bullet, rest.trim_start()));
    }
    let opened = line.strip_prefix(['(', '（', '[']);
    let inner = opened.unwrap_or(line);
    let (label, rest) = inner.split_at(inner.find(|it: char| !it.is_alphanumeric())?);
    let number = label.parse().ok().filter(|_| label.len() <= 3);
    if opened.is_none()
        && let Some((number, rest)) = number.zip(rest.strip_prefix(['.', ')', '．']))
    {
        let is_fraction = rest.starts_with(|next: char| next.is_ascii_digit());
        let item = if label.starts_with('0') {
            (Marker::Other, line)
        } else {
            (Marker::Number(number), rest.trim_start())
        };
        return Some(item).filter(|_| !is_fraction);
    }
    let is_letter = label.len() == 1 && label.starts_with(|it: char| it.is_ascii_lowercase());
    let is_counter = number.is_some() || is_letter || is_roman(label) || is_chinese_number(label);
    let is_closed = rest.starts_with([')', '）', ']']) || !is_letter && rest.starts_with('、');
    (is_counter && is_closed).then_some((Marker::Other, line))
}

/// Whether an item begins with a bullet that may be a form's box, and if so whether that is ticked.
pub(super) fn checkbox(item: &str) -> Option<bool> {
    (item.starts_with(EMPTY_BOXES) || item.starts_with(FULL_BOXES))
        .then(|| item.starts_with(FULL_BOXES))
}

/// Whether a text is a marker and nothing more.
pub(super) fn is_lone_marker(text: &str) -> bool {
    match list_item(text) {
        Some((Marker::Other, _)) => text.chars().count() <= 5 && text.ends_with([')', '）', ']']),
        // A dash by itself is more often an empty cell.
        Some((_, rest)) => rest.is_empty() && !text.starts_with(['-', '–']),
        None => false,
    }
}

/// How deep a heading's number is: 1 for "3" or "III.", and 2 for "3.1".
pub(super) fn section_depth(heading: &str) -> Option<usize> {
    let end = heading.find(|it: char| !it.is_ascii_digit() && it != '.').unwrap_or(heading.len());
    let parts = Vec::from_iter(heading[..end].trim_end_matches('.').split('.'));
    if parts.iter().all(|part| (1..=2).contains(&part.len())) {
        let title = heading[end..].trim_start();
        return title
            .starts_with(|it: char| it.is_alphabetic() && !it.is_lowercase())
            .then_some(parts.len());
    }
    let (label, _) = heading.split_once(['.', '、'])?;
    (is_roman(label) && label.starts_with(['I', 'V', 'X']) || is_chinese_number(label)).then_some(1)
}

/// Whether a paragraph begins as "Figure 3:" does, and not as "Figure 3 shows".
pub(super) fn is_caption(text: &str) -> bool {
    let start = String::from_iter(text.chars().take(24));
    let after_word = |word: &&str| {
        let is_word = start.get(..word.len())?.eq_ignore_ascii_case(word);
        is_word.then(|| start[word.len()..].trim_start())
    };
    let Some(rest) = CAPTION_WORDS.iter().find_map(after_word) else { return false };
    let title = rest.trim_start_matches(|it: char| it.is_ascii_digit() || matches!(it, '.' | '-'));
    let number = &rest[..rest.len() - title.len()];
    let is_set_off = number.ends_with('.')
        || title.starts_with([':', '：'])
        || title.starts_with(|it| is_unspaced(it) && !CHINESE_RUN_ONS.contains(it))
        || title.strip_prefix(' ').is_some_and(|title| !title.starts_with(char::is_lowercase));
    number.starts_with(|it: char| it.is_ascii_digit()) && (is_set_off || title.is_empty())
}

/// Whether a text is a page's number, as in "12", "- xii -", "Page 3 of 9" or "第 3 页".
pub(super) fn is_page_number(text: &str) -> bool {
    let mut rest = text.to_lowercase();
    for word in ["page", "of", "第", "页", "頁", "共"] {
        rest = rest.replace(word, " ");
    }
    let is_ornament = |it: char| it.is_whitespace() || "-–—·•|/()[]，".contains(it);
    let numbers = Vec::from_iter(rest.split(is_ornament).filter(|part| !part.is_empty()));
    let is_number = |part: &&str| is_roman(part) || part.len() <= 4 && part.parse::<u16>().is_ok();
    let is_signed = text.starts_with(['-', '–']) && text.ends_with(|it: char| it.is_ascii_digit());
    !is_signed && (1..=2).contains(&numbers.len()) && numbers.iter().all(is_number)
}

fn is_roman(label: &str) -> bool {
    (1..=5).contains(&label.len()) && label.chars().all(|it| "ivxIVX".contains(it))
}

fn is_chinese_number(label: &str) -> bool {
    !label.is_empty() && label.chars().all(|it| CHINESE_DIGITS.contains(&it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markers_are_told_from_numbers_and_signs() {
        assert_eq!(list_item("•Milk"), Some((Marker::Bullet, "Milk")));
        assert_eq!(list_item("- Milk"), Some((Marker::Bullet, "Milk")));
        assert_eq!(list_item("12. Eggs"), Some((Marker::Number(12), "Eggs")));
        for other in
            ["(a) first", "[12] Smith", "（三）总结", "iv) last", "007. Bond", "☑ Done", "2、方法"]
        {
            assert_eq!(list_item(other), Some((Marker::Other, other)));
        }
        for plain in
            ["-5 degrees", "- 250.00 EUR", "3.14 is pi", "2020. Then", "(see below)", "word", ""]
        {
            assert_eq!(list_item(plain), None, "{plain}");
        }
    }

    #[test]
    fn numbers_of_sections_pages_and_figures_are_recognised() {
        let depths =
            ["3 Method", "3.1. Data", "IV. RESULTS", "二、方法", "2020 Review", "3 apples"];
        assert_eq!(depths.map(section_depth), [Some(1), Some(2), Some(1), Some(1), None, None]);
        assert!(["12", "- xii -", "Page 3 of 9", "第 3 页", "3/9"].into_iter().all(is_page_number));
        assert!(!["12.50", "-50", "Page", "123456", "1/2/2020"].into_iter().any(is_page_number));
        assert!(["Figure 3: A", "Fig. 2. B", "表 1 结果", "TABLE 2"].into_iter().all(is_caption));
        assert!(!["Figure 3 shows", "Tables are", "表明", "图3所示"].into_iter().any(is_caption));
    }
}
