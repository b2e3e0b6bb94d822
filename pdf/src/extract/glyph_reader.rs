//! From one of hayro's glyphs to ours: its characters, its place and its size.

use hayro::hayro_interpret::font::{self, PositionedGlyph};
use hayro::hayro_interpret::hayro_cmap::BfString;
use hayro::kurbo::{Affine, Vec2};

use super::glyph::Glyph;
use super::unicode;
use crate::worker::font_table::{FontTable, GlyphKey};

pub struct GlyphReader<'f, 'a> {
    fonts: &'f FontTable<'a>,
    /// Whether a space has been drawn since the last glyph.
    has_space: bool,
}

impl<'f, 'a> GlyphReader<'f, 'a> {
    pub fn new(fonts: &'f FontTable<'a>) -> Self {
        Self { fonts, has_space: false }
    }

    /// Returns `None` for a space, and for a glyph with no size. `transform` is that of its run.
    pub fn read(
        &mut self,
        glyph: &PositionedGlyph,
        transform: Affine,
        is_vertical: bool,
    ) -> Option<Glyph> {
        let (outline, width) = match &**glyph {
            font::Glyph::Outline(outline) => (Some(outline), outline.advance_width()),
            font::Glyph::Type3(type3) => (None, type3.advance_width()),
        };
        let (code, width, mapping) = (glyph.char_code(), width.unwrap_or(0.0), glyph.as_unicode());
        let program = outline.map(|outline| outline.identifier().font_key());
        let info = self.fonts.glyph(&GlyphKey::new(program, code, width, mapping.as_ref()));
        let text = mapping.and_then(|mapping| match mapping {
            BfString::Char(c) => unicode::plain(c.encode_utf8(&mut [0; 4])),
            BfString::String(text) => unicode::plain(&text),
        });

        // Outlines are slow to get, so the ink is looked at only where the mapping leaves a doubt.
        let ink = || outline.map(|outline| outline.outline().control_box());
        let is_space = match &text {
            Some(text) => text.trim().is_empty(),
            None => info.is_drawn && ink().is_some_and(|ink| ink.is_zero_area()),
        };
        if is_space {
            self.has_space |= width > 0.0 || is_vertical;
            return None;
        }
        let text = text.unwrap_or_default().trim().to_owned();

        // A glyph's own space has a thousand units to the em.
        let mut width = f64::from(width) / info.stretch;
        let mut center = width / 2.0;
        let is_accent = text.chars().next().and_then(unicode::as_accent).is_some();
        if (is_accent || width <= 0.0)
            && !is_vertical
            && let Some(ink) = ink()
        {
            center = ink.center().x;
            width = if is_accent { width } else { ink.x1 }.max(0.0);
        }
        let transform = transform * glyph.transform();
        let [a, b, _, _, x, y] = transform.as_coeffs();
        let unit = a.hypot(b);
        let size =
            1000.0 * transform.determinant().abs() / unit * self.fonts.font(info.font).scale();
        let mut glyph = Glyph {
            text,
            code,
            font: info.font,
            origin: (x, y).into(),
            direction: Vec2::new(a, b) / unit,
            advance: width.abs() * unit,
            size,
            center: center * unit,
            follows_space: std::mem::take(&mut self.has_space),
            is_drawn: info.is_drawn,
            ..Glyph::default()
        };
        if is_vertical {
            // hayro does not give the horizontal width of a glyph in a vertical font.
            glyph.make_vertical(if glyph.first_char().is_ascii() { size / 2.0 } else { size });
        }
        ((0.01..1e6).contains(&size) && glyph.advance < 1e6).then_some(glyph)
    }
}
