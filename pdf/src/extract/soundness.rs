//! Which mappings from glyphs to characters can be believed.

use std::collections::{HashMap, HashSet};

use super::glyph::{Glyph, SPACE};
use super::rows::Row;
use crate::worker::font_table::{FontId, FontTable};

/// The fewest different glyphs, and glyphs in all, on which a font is judged.
const MIN_DISTINCT: usize = 16;
const MIN_SAMPLE: usize = 60;
/// The most different glyphs that a page takes from a font of bullets.
const MAX_BULLETS: usize = 4;
/// A line is sound with one unmapped symbol, and one more for each so many glyphs.
const GLYPHS_PER_SYMBOL: usize = 20;

/// How a page uses a font.
#[derive(Default)]
struct Usage {
    codes: HashSet<u32>,
    glyphs: usize,
    unmapped: usize,
    letters: usize,
    /// Signs that are rare in text, and that the first codes of a subset turn into.
    rare_signs: usize,
    /// Accented Latin-1 letters, which the bytes of other scripts turn into.
    latin1_letters: usize,
    /// ASCII letters that come four or more in a row, as those of a formula do not.
    word_letters: usize,
    word_vowels: usize,
}

impl Usage {
    fn add(&mut self, run: &[Glyph]) {
        for glyph in run {
            let c = glyph.first_char();
            self.codes.insert(glyph.code);
            self.glyphs += 1;
            self.unmapped += usize::from(!glyph.is_mapped());
            self.letters += usize::from(c.is_alphabetic());
            self.rare_signs +=
                usize::from(matches!(c, '!'..='\'' | '*' | '@' | '\\' | '^' | '`' | '¡'..='¯'));
            self.latin1_letters += usize::from(matches!(c, 'À'..='ÿ'));
        }
        for word in run
            .split(|glyph| !glyph.first_char().is_ascii_alphabetic())
            .filter(|word| word.len() >= 4)
        {
            self.word_letters += word.len();
            self.word_vowels +=
                word.iter().filter(|glyph| "aeiouyAEIOUY".contains(glyph.first_char())).count();
        }
    }

    /// Whether no language looks like this. Program text can, and is mostly monospaced.
    fn is_garbage(&self, is_monospaced: bool) -> bool {
        let share = |count: usize| count as f64 / self.glyphs as f64;
        let lacks_vowels = self.word_letters >= MIN_SAMPLE
            && share(self.word_letters) > 0.5
            && (self.word_vowels as f64) < 0.19 * self.word_letters as f64;
        self.codes.len() >= MIN_DISTINCT
            && self.glyphs >= MIN_SAMPLE
            && (share(self.unmapped) > 0.5
                || share(self.latin1_letters) > 0.6
                || !is_monospaced && (share(self.rare_signs) > 0.3 || lacks_vowels))
    }
}

/// The fonts that have no letters on a page, each with the number of its glyphs that are used.
pub type SymbolFonts = HashMap<FontId, usize>;

/// Unmaps the glyphs of fonts whose mapping is garbage, and finds the fonts of symbols.
pub fn judge_fonts(glyphs: &mut [Glyph], fonts: &FontTable) -> SymbolFonts {
    let mut usages = HashMap::<FontId, Usage>::new();
    for run in glyphs.chunk_by_mut(|a, b| a.font == b.font) {
        if fonts.font(run[0].font).is_dingbats {
            run.iter_mut()
                .filter(|glyph| glyph.first_char() <= 'ÿ')
                .for_each(|glyph| glyph.text.clear());
        }
        usages.entry(run[0].font).or_default().add(run);
    }
    for (&font, usage) in &usages {
        if usage.is_garbage(fonts.font(font).is_monospaced) {
            // A glyph that is not drawn has nothing but its mapping.
            let drawn = glyphs.iter_mut().filter(|glyph| glyph.font == font && glyph.is_drawn);
            drawn.for_each(|glyph| glyph.text.clear());
        }
    }
    let symbols =
        usages.iter().filter(|(_, usage)| usage.letters == 0 && usage.codes.len() < MIN_DISTINCT);
    symbols.map(|(&font, usage)| (font, usage.codes.len())).collect()
}

/// Gives characters to the few unmapped symbols of a line that is otherwise sound: a bullet to one
/// that starts it, and U+FFFD to the others, so that a reader sees that something was there.
pub fn excuse_symbols(line: &mut Row, symbol_fonts: &SymbolFonts) {
    let glyphs = &line.glyphs;
    let unmapped: Vec<usize> =
        (0..glyphs.len()).filter(|&index| !glyphs[index].is_mapped()).collect();
    let are_lone_symbols = unmapped.len() <= 1 + glyphs.len() / GLYPHS_PER_SYMBOL
        && unmapped.windows(2).all(|pair| pair[1] - pair[0] > 1)
        && unmapped.iter().all(|&index| symbol_fonts.contains_key(&glyphs[index].font));
    if !are_lone_symbols {
        return;
    }
    for index in unmapped {
        let is_apart = line.glyphs.get(1).is_none_or(|next| line.gap_before(1) > SPACE * next.size);
        let glyph = &line.glyphs[index];
        if index == 0 && is_apart && symbol_fonts[&glyph.font] <= MAX_BULLETS {
            line.glyphs[index].text.push('•');
        } else if line.glyphs.len() > 1 {
            line.glyphs[index].text.push(char::REPLACEMENT_CHARACTER);
        }
    }
}
