//! Spelling out a line: its spaces, its words, and the order in which they are read.

use unicode_bidi::{Level, ParagraphBidiInfo};
use unicode_normalization::UnicodeNormalization;

use super::glyph::{ASCENT, DESCENT, Glyph, SPACE};
use super::rows::{Row, across};
use super::unicode::{SOFT_HYPHEN, is_right_to_left, is_unspaced};
use crate::worker::font_table::FontTable;
use crate::{Line, StyledLine, Word};

/// Gaps are in ems. Letters that are closer than this touch.
const TOUCHING: f64 = 0.04;
/// The most that letter-spacing adds.
const MAX_TRACKING: f64 = 0.66;
/// The narrowest space beside a Chinese character. Typesetters put a quarter em before Latin.
const WIDE_SPACE: f64 = 0.4;

/// The letter-spacing in the gap before each glyph of a row, in points.
pub fn tracking(row: &Row) -> Vec<f64> {
    let count = row.glyphs.len();
    let gap = |index: usize| row.gap_before(index) / row.size_at(index);
    let is_loose = |index: usize| (TOUCHING..2.5).contains(&gap(index));
    let mut tracking = vec![0.0; count];
    let gaps: Vec<usize> = (1..count).collect();
    for stretch in
        gaps.chunk_by(|a, b| is_loose(*a) && is_loose(*b)).filter(|stretch| stretch.len() >= 2)
    {
        let (first, last) = (stretch[0], stretch[stretch.len() - 1]);
        let unspaced = stretch.iter().filter(|&&index| !row.glyphs[index].follows_space);
        let mut widths: Vec<f64> = unspaced.map(|&index| gap(index)).collect();
        widths.sort_by(f64::total_cmp);
        let Some(&usual) = widths.get(widths.len().saturating_sub(1) / 2) else { continue };

        // One-letter words between longer ones are loose too, but no wider gap sets them apart.
        let is_set_apart = |edge: usize, outside: usize| {
            !(1..count).contains(&outside)
                || gap(outside) > TOUCHING
                || gap(edge) > usual + SPACE
                || row.glyphs[edge].follows_space
        };
        let glyphs = &row.glyphs[first - 1..=last];
        let letters = glyphs.iter().filter(|glyph| glyph.first_char().is_alphabetic()).count();
        let is_word = letters * 4 >= glyphs.len() * 3 && widths.len() >= 2;
        if is_word
            && usual < MAX_TRACKING
            && is_set_apart(first, first - 1)
            && is_set_apart(last, last + 1)
        {
            stretch.iter().for_each(|&index| tracking[index] = usual * row.size_at(index));
        }
    }
    tracking
}

pub fn spell(row: Row, fonts: &FontTable) -> StyledLine {
    let typical = row.typical_glyph();
    let (size, baseline) = (typical.size, across(typical.origin, row.direction));
    let left = row.places.iter().map(|place| place.start).fold(f64::INFINITY, f64::min);
    let right = row.places[row.places.len() - 1].end.max(left + 0.1 * size);
    let (top, bottom) = (baseline - ASCENT * size, baseline + DESCENT * size);
    let corners =
        [(left, top), (right, top), (right, bottom), (left, bottom)].map(|(along, across)| {
            let corner = row.point(along, across);
            [corner.x as f32, corner.y as f32]
        });
    // Leaders and bullets do not count, since they are often in a font of their own.
    let is_letter = |glyph: &&Glyph| glyph.first_char().is_alphanumeric();
    let has_letters = row.glyphs.iter().any(|glyph| is_letter(&glyph));
    let counted = || row.glyphs.iter().filter(|glyph| !has_letters || is_letter(glyph));
    let is_mostly = |test: &dyn Fn(&Glyph) -> bool| {
        counted().filter(|glyph| test(glyph)).count() * 2 > counted().count()
    };
    StyledLine {
        line: Line { corners, words: words(&row, left, right) },
        font_size: size as f32,
        is_bold: is_mostly(&|glyph| glyph.is_thickened || fonts.font(glyph.font).is_bold),
        // Nearly every Chinese font has a fixed pitch, which does not make its text code.
        is_monospaced: is_mostly(&|glyph| {
            fonts.font(glyph.font).is_monospaced && !is_unspaced(glyph.first_char())
        }),
        is_drawn: row.glyphs.iter().all(|glyph| glyph.is_drawn),
    }
}

fn words(row: &Row, left: f64, right: f64) -> Vec<Word> {
    let share = |along: f64| ((along - left) / (right - left)).clamp(0.0, 1.0) as f32;
    let (order, is_reordered) = reading_order(row);
    let mut words: Vec<Word> = Vec::new();
    let (mut follows_space, mut follows_unspaced) = (false, false);
    for (rank, index) in order.iter().enumerate() {
        let Some(index) = *index else {
            follows_space = true;
            continue;
        };
        let (glyph, start) = (&row.glyphs[index], row.places[index].start);
        // A soft hyphen that takes up room is one that is seen.
        let is_seen = rank + 1 == order.len() || glyph.advance > 0.1 * glyph.size;
        let text = glyph.text.replace(
            SOFT_HYPHEN,
            if is_seen && glyph.text.ends_with(SOFT_HYPHEN) { "-" } else { "" },
        );
        if text.is_empty() {
            continue;
        }
        let span = [share(start), share(start + glyph.advance)];
        let is_own_word = is_unspaced(glyph.first_char());
        match words.last_mut() {
            Some(word) if !(follows_space || follows_unspaced || is_own_word) => {
                word.text += &text;
                word.span = [word.span[0].min(span[0]), word.span[1].max(span[1])];
            }
            _ => words.push(Word { text, span, follows_space }),
        }
        (follows_space, follows_unspaced) = (false, is_own_word);
    }
    for word in words.iter_mut().filter(|word| !word.text.is_ascii()) {
        word.text = word.text.nfc().collect();
    }
    if is_reordered {
        mend_brackets(&mut words);
    }
    words
}

/// The indices of a row's glyphs as they are read, with `None` for each space, and whether any of
/// them are read from right to left.
fn reading_order(row: &Row) -> (Vec<Option<usize>>, bool) {
    let tracking = tracking(row);
    let mut visual = vec![Some(0)];
    for (index, tracking) in tracking.into_iter().enumerate().skip(1) {
        if has_space_before(row, index, tracking) {
            visual.push(None);
        }
        visual.push(Some(index));
    }
    let characters =
        || visual.iter().map(|index| index.map_or(' ', |index| row.glyphs[index].first_char()));
    let right_to_left = characters().filter(|c| is_right_to_left(*c)).count();
    if right_to_left == 0 {
        return (visual, false);
    }
    // Reordering what is seen gives back what was written, but for rare nestings of directions.
    let letters = characters().filter(|c| c.is_alphabetic()).count();
    let base = if right_to_left * 2 >= letters { Level::rtl() } else { Level::ltr() };
    let text: String = characters().collect();
    let levels = ParagraphBidiInfo::new(&text, Some(base)).reordered_levels_per_char(0..text.len());
    (
        ParagraphBidiInfo::reorder_visual(&levels).into_iter().map(|index| visual[index]).collect(),
        true,
    )
}

fn has_space_before(row: &Row, index: usize, tracking: f64) -> bool {
    let (before, glyph) = (&row.glyphs[index - 1], &row.glyphs[index]);
    let gap = (row.gap_before(index) - tracking) / row.size_at(index);
    let narrowest = match [before, glyph].map(|glyph| is_unspaced(glyph.first_char())) {
        _ if glyph.follows_space => TOUCHING,
        [true, true] => 2.0 * WIDE_SPACE,
        [false, false] => SPACE,
        _ => WIDE_SPACE,
    };
    gap > narrowest
}

/// Swaps brackets that close before they open. A right-to-left line has mirrored ones, which some
/// writers map to the character that was typed and others to the shape that is seen.
fn mend_brackets(words: &mut [Word]) {
    for (open, close) in [('(', ')'), ('[', ']'), ('{', '}')] {
        let brackets = || {
            words.iter().flat_map(|word| word.text.chars()).filter(|c| [open, close].contains(c))
        };
        if brackets().next() == Some(close) && brackets().next_back() == Some(open) {
            let swap = |c| {
                if c == open {
                    close
                } else if c == close {
                    open
                } else {
                    c
                }
            };
            words.iter_mut().for_each(|word| word.text = word.text.chars().map(swap).collect());
        }
    }
}
