//! The values of form fields and notes that no appearance shows. A viewer makes its own.

use hayro::hayro_interpret::RectExt;
use hayro::hayro_syntax::content::UntypedIter;
use hayro::hayro_syntax::object::dict::keys::{ANNOTS, CONTENTS, FF, FT, PARENT, RECT, SUBTYPE, V};
use hayro::hayro_syntax::object::{self, Array, Dict, Name, Stream};
use hayro::hayro_syntax::page::Page;
use hayro::kurbo::{Affine, Point, Rect, Vec2};

use super::glyph::{ASCENT, Glyph};
use super::unicode::{decode_text_string, is_all_right_to_left, plain};
use crate::worker::survey::{appearance, is_hidden};

const FONT_SIZE: f64 = 10.0;
const PASSWORD_FLAG: u32 = 1 << 13;
/// How many ancestors of a field are searched for its value.
const MAX_ANCESTORS: usize = 32;

pub fn undrawn_values(page: &Page, transform: Affine, bounds: Rect) -> Vec<Glyph> {
    let mut glyphs = Vec::new();
    for annotation in page.raw().get::<Array>(ANNOTS).iter().flat_map(Array::filter_iter::<Dict>) {
        if let Some(text) = undrawn_value(&annotation)
            && let Some(rect) = annotation.get::<object::Rect>(RECT)
            && let Some(area) =
                super::areas::overlap(transform.transform_rect_bbox(rect.to_kurbo()), bounds)
        {
            set_text(&text, area, &mut glyphs);
        }
    }
    glyphs
}

fn undrawn_value(annotation: &Dict) -> Option<String> {
    if is_hidden(annotation) || appearance(annotation).is_some_and(|form| may_show_text(&form)) {
        return None;
    }
    let lineage = || {
        std::iter::successors(Some(annotation.clone()), |field| field.get(PARENT))
            .take(MAX_ANCESTORS)
    };
    let value: object::String = match &*annotation.get::<Name>(SUBTYPE)? {
        b"FreeText" => annotation.get(CONTENTS)?,
        b"Widget" => {
            let is_text =
                matches!(&*lineage().find_map(|field| field.get::<Name>(FT))?, b"Tx" | b"Ch");
            let flags = lineage().find_map(|field| field.get::<u32>(FF)).unwrap_or(0);
            lineage()
                .find_map(|field| field.get(V))
                .filter(|_| is_text && flags & PASSWORD_FLAG == 0)?
        }
        _ => return None,
    };
    Some(decode_text_string(value.as_bytes()))
}

/// Some writers leave an appearance blank, or give it only a border.
fn may_show_text(form: &Stream) -> bool {
    let content = form.decoded_data().unwrap_or_default();
    let mut instructions = UntypedIter::new(&content);
    while let Some(instruction) = instructions.next() {
        if matches!(&**instruction.operator, b"Tj" | b"TJ" | b"'" | b"\"" | b"Do") {
            return true;
        }
    }
    false
}

/// Sets lines of text in `area`, with letters of one width.
fn set_text(text: &str, area: Rect, glyphs: &mut Vec<Glyph>) {
    let lines: Vec<String> =
        text.split(['\r', '\n']).filter_map(plain).filter(|line| !line.is_empty()).collect();
    let size = (area.height() / lines.len() as f64).clamp(0.1, FONT_SIZE);
    for (row, line) in lines.iter().enumerate() {
        let mut words: Vec<&str> = line.split_whitespace().collect();
        if is_all_right_to_left(line) {
            words.reverse();
        }
        let pitch = (area.width() / line.chars().count() as f64).min(size / 2.0);
        let mut origin = Point::new(area.x0, area.y0 + (row as f64 + ASCENT) * size);
        for word in words {
            let advance = pitch * word.chars().count() as f64;
            let direction = Vec2::new(1.0, 0.0);
            glyphs.push(Glyph {
                text: word.into(),
                origin,
                direction,
                advance,
                size,
                follows_space: true,
                ..Glyph::default()
            });
            origin.x += advance + pitch;
        }
    }
}
