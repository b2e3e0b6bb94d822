//! Characters: which are usable, their plain forms, and the classes that matter to layout.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

pub const SOFT_HYPHEN: char = '\u{ad}';
/// Radicals that fonts draw with the glyph of an ideograph, and that no normalisation maps to it.
const RADICALS: &str = "⺟⺠⻁⻄⻅⻆⻉⻋⻑⻒⻓⻔⻘⻙⻚⻛⻜⻝⻢⻣⻤⻥⻦⻧⻨⻩⻪⻫⻬⻭⻮⻯⻰⻱⻲⻳";
const IDEOGRAPHS: &str = "母民虎西见角贝车長镸长门青韦页风飞食马骨鬼鱼鸟卤麦黄黾斉齐歯齿竜龙龜亀龟";
/// The characters of PDFDocEncoding from 0x80 to 0xa0. The others are those of Latin-1.
const PDF_DOC_ENCODING: &str = "•†‡…—–ƒ⁄‹›−‰„“”‘’‚™ﬁﬂŁŒŠŸŽıłœšž\u{fffd}€";

/// The plain form of a glyph's characters, or `None` if they mean nothing.
pub fn plain(text: &str) -> Option<String> {
    let mut plain = String::new();
    for c in text.chars() {
        match c {
            ' '..='~' => plain.push(c),
            // Marks of direction, zero-width spaces and variation selectors.
            '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' => {}
            '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{fe00}'..='\u{fe0f}' => {}
            '\u{e0100}'..='\u{e01ef}' => {}
            // Adobe's private codes for old-style figures and small capitals.
            '\u{f730}'..='\u{f739}' | '\u{f761}'..='\u{f77a}' => plain.push(char::from(c as u8)),
            '\u{e000}'..='\u{f8ff}' | '\u{fffc}'..='\u{ffff}' | '\u{f0000}'.. => return None,
            // Kangxi radicals, ligatures, and the presentation forms of Hebrew and Arabic.
            '\u{2f00}'..='\u{2fd5}' | '\u{fb00}'..='\u{fdff}' => plain.extend(c.nfkc()),
            '\u{fe70}'..='\u{fefc}' => plain.extend(c.nfkc().filter(|c| *c != ' ')),
            // Punctuation for vertical lines stands for the full-width kind.
            '\u{fe10}'..='\u{fe18}' | '\u{fe35}'..='\u{fe44}' => plain.extend(c.nfkc().map(widen)),
            '\u{2e80}'..='\u{2ef3}' => {
                let pair = RADICALS.chars().zip(IDEOGRAPHS.chars()).find(|pair| pair.0 == c);
                plain.push(pair.map_or(c, |pair| pair.1));
            }
            _ if c.is_whitespace() => plain.push(' '),
            '\0' if text.len() > 1 => {}
            _ if c.is_control() => return None,
            _ => plain.push(c),
        }
    }
    Some(plain)
}

fn widen(c: char) -> char {
    if c.is_ascii_graphic() { char::from_u32(c as u32 + 0xfee0).unwrap_or(c) } else { c }
}

/// Decodes a PDF text string.
pub fn decode_text_string(bytes: &[u8]) -> String {
    match bytes {
        [0xfe, 0xff, rest @ ..] => {
            let units: Vec<_> =
                rest.as_chunks().0.iter().map(|pair| u16::from_be_bytes(*pair)).collect();
            String::from_utf16_lossy(&units)
        }
        [0xef, 0xbb, 0xbf, rest @ ..] => String::from_utf8_lossy(rest).into_owned(),
        _ => {
            let special = |byte: u8| PDF_DOC_ENCODING.chars().nth(byte.checked_sub(0x80)?.into());
            bytes.iter().map(|&byte| special(byte).unwrap_or(byte.into())).collect()
        }
    }
}

/// The combining mark that a character makes if it is drawn over or under a letter.
pub fn as_accent(c: char) -> Option<char> {
    Some(match c {
        '`' | 'ˋ' => '\u{300}',
        '´' | 'ˊ' => '\u{301}',
        '^' | 'ˆ' => '\u{302}',
        '~' | '˜' => '\u{303}',
        '¯' | 'ˉ' => '\u{304}',
        '˘' => '\u{306}',
        '˙' => '\u{307}',
        '¨' => '\u{308}',
        '˚' => '\u{30a}',
        '˝' => '\u{30b}',
        'ˇ' => '\u{30c}',
        '¸' => '\u{327}',
        '˛' => '\u{328}',
        _ if !c.is_ascii() && is_combining_mark(c) => c,
        _ => return None,
    })
}

/// Whether a character is Chinese or Japanese, which are written with no spaces.
pub fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{2e80}'..='\u{312f}' | '\u{3190}'..='\u{9fff}' | '\u{f900}'..='\u{faff}'
        | '\u{fe30}'..='\u{fe6f}' | '\u{ff01}'..='\u{ff9f}' | '\u{20000}'..='\u{3ffff}')
}

pub fn is_right_to_left(c: char) -> bool {
    use unicode_bidi::BidiClass::{AL, R};
    c >= '\u{590}' && matches!(unicode_bidi::bidi_class(c), R | AL)
}

/// Whether a text has letters, and all of them are read from right to left.
pub fn is_all_right_to_left(text: &str) -> bool {
    let letters = || text.chars().filter(|c| c.is_alphabetic() && !is_combining_mark(*c));
    letters().next().is_some() && letters().all(is_right_to_left)
}
