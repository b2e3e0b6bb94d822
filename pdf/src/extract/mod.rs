//! A page's text, pictures and unread areas, from what hayro draws.
//!
//! `device` collects glyphs, `cleanup` and `soundness` mend and judge them, `rows` puts them on
//! baselines, `gaps` cuts the rows into lines, and `words` spells those out.

mod actual_text;
mod areas;
mod cleanup;
mod device;
mod fields;
mod gaps;
mod glyph;
mod glyph_reader;
mod outlines;
mod rows;
mod soundness;
mod unicode;
mod words;

use hayro::hayro_interpret::{Context, interpret_page};
use hayro::hayro_syntax::page::Page;
use hayro::kurbo::{Affine, Rect};

use self::device::Collector;
use self::glyph::Glyph;
use crate::Contents;
use crate::protocol::Refusal;
use crate::worker::font_table::FontTable;

/// How far an unsound line's area reaches beyond its box, in ems, so that a paragraph is one area.
const LINE_MARGIN: f64 = 0.3;

/// Interprets a page. `transform` takes it to `bounds`, and `context` has to do the same.
pub fn contents<'a>(
    page: &Page<'a>,
    mut context: Context<'a>,
    transform: Affine,
    bounds: Rect,
    fonts: FontTable<'a>,
) -> Result<Contents, Refusal> {
    let mut collector = Collector::new(&fonts, bounds);
    interpret_page(page, &mut context, &mut collector);
    let Collector { mut glyphs, covers, rules, images, outlines, pattern_text, .. } = collector;

    cleanup::remove_unseen(&mut glyphs, &covers);
    let mut glyphs = actual_text::spread_clusters(glyphs);
    glyphs.extend(fields::undrawn_values(page, transform, bounds));
    cleanup::remove_duplicates(&mut glyphs);
    cleanup::attach_accents(&mut glyphs);
    cleanup::shrink_drop_caps(&mut glyphs);
    cleanup::turn_stacked_ideographs(&mut glyphs);
    let symbol_fonts = soundness::judge_fonts(&mut glyphs, &fonts);

    let mut lines = Vec::new();
    let mut drawn_text = [outlines.finish(), pattern_text].concat();
    for mut line in gaps::cut(rows::group(glyphs), &rules) {
        soundness::excuse_symbols(&mut line, &symbol_fonts);
        let unmapped = || line.glyphs.iter().filter(|glyph| !glyph.is_mapped());
        if let Some(lost) = unmapped().find(|glyph| !glyph.is_drawn) {
            return Err(Refusal::invalid(format!(
                "its font {} is not embedded and does not say which characters it has, so a folder \
                 of fonts that holds it is needed",
                fonts.font(lost.font).name
            )));
        }
        if line.glyphs.iter().any(|glyph| !glyph.is_drawn) {
            // Pixels can give only the rest of such a line.
            drawn_text.extend(unmapped().map(Glyph::bounds));
            line.glyphs.retain(Glyph::is_mapped);
        } else if unmapped().next().is_some() {
            let margin = LINE_MARGIN * line.font_size();
            drawn_text.push(line.bounds().inflate(margin, margin));
            continue;
        }
        lines.push((line.order(), words::spell(line, &fonts)));
    }
    lines.sort_by_key(|(order, _)| *order);

    let tiled = areas::merge_tiles(images);
    Ok(Contents {
        lines: lines.into_iter().map(|(_, line)| line).collect(),
        pictures: tiled.iter().map(|image| areas::edges(image.area)).collect(),
        unread: areas::unread(&tiled, &drawn_text, bounds),
    })
}
