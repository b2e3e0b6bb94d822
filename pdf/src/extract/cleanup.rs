//! Mending a page's glyphs, while they are still in the order of the content stream.

use hayro::kurbo::Rect;

use super::glyph::{Glyph, SPACE};
use super::unicode::{as_accent, is_unspaced};

/// The height in points of the bands in which copies are sought. Half of it is the most that one is
/// off.
const BAND: f64 = 16.0;
/// The most glyphs that each is compared with.
const MAX_COPIES: usize = 64;

/// How many places away in the stream an accent's letter may be.
const ACCENT_REACH: usize = 3;

/// An opaque rectangle or image.
pub struct Cover {
    pub area: Rect,
    /// How many glyphs were drawn before it.
    pub glyphs_under: usize,
}

/// Removes the glyphs that are invisible or are painted over.
pub fn remove_unseen(glyphs: &mut Vec<Glyph>, covers: &[Cover]) {
    for cover in covers {
        for glyph in glyphs.iter_mut().take(cover.glyphs_under) {
            if cover.area.contains(glyph.middle()) {
                let ink = [
                    glyph.point(0.1 * glyph.advance, 0.0),
                    glyph.point(0.9 * glyph.advance, -0.6 * glyph.size),
                ];
                glyph.is_invisible |= ink.iter().all(|point| cover.area.contains(*point));
            }
        }
    }
    glyphs.retain(|glyph| !glyph.is_invisible);
}

/// Removes the copies that make a glyph look bold, or give it a shadow.
pub fn remove_duplicates(glyphs: &mut Vec<Glyph>) {
    let identity =
        |glyph: &Glyph| (glyph.first_char(), if glyph.is_mapped() { 0 } else { glyph.code });
    // Copies are sought in bands, as a column of equal letters would be compared in pairs.
    for shift in [0.0, 0.5] {
        let band = |glyph: &Glyph| (glyph.origin.y / BAND + shift).floor() as i64;
        let key = |(index, glyph): (usize, &Glyph)| {
            ((identity(glyph), band(glyph)), glyph.origin.x, index)
        };
        let mut order = Vec::from_iter(glyphs.iter().enumerate().map(key));
        order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        hide_copies(glyphs, &order);
    }
    glyphs.retain(|glyph| !glyph.is_invisible);
}

/// `order` has a key, the `x` and the index of each glyph, and is sorted. Copies have the same key.
fn hide_copies<K: Copy + PartialEq>(glyphs: &mut [Glyph], order: &[(K, f64, usize)]) {
    for (rank, &(key, x, index)) in order.iter().enumerate() {
        let reach = 0.15 * glyphs[index].size;
        let is_near = |next: &&(K, f64, usize)| next.0 == key && next.1 - x < reach;
        for next in order[rank + 1..].iter().take(MAX_COPIES).take_while(is_near) {
            let Ok([first, copy]) = glyphs.get_disjoint_mut([index.min(next.2), index.max(next.2)])
            else {
                continue;
            };
            let offset = first.offset_to(copy.origin);
            let is_copy = offset.y.abs() < reach
                && offset.x.abs() < reach.min(first.advance / 2.0).max(0.01)
                && (first.size - copy.size).abs() < reach
                && first.is_parallel_to(copy)
                && first.text == copy.text;
            if is_copy {
                let shift = offset.length() / first.size;
                first.is_thickened |= copy.is_thickened || (0.003..0.05).contains(&shift);
                copy.is_invisible = true;
            }
        }
    }
}

/// Joins each accent that is drawn by itself to the letter that it is over or under.
pub fn attach_accents(glyphs: &mut Vec<Glyph>) {
    for index in 0..glyphs.len() {
        let accent = &glyphs[index];
        let Some(mark) = as_accent(accent.first_char()) else { continue };
        let is_combining = mark == accent.first_char();
        let center = accent.point(accent.center, 0.0);
        let is_under_accent = |other: &usize| {
            glyphs.get(*other).is_some_and(|base| {
                let offset = base.offset_to(center);
                // A mark on a narrow letter may be a little beside it.
                let slack = if is_combining { 0.1 * base.size } else { 0.0 };
                base.is_mapped()
                    && as_accent(base.first_char()).is_none()
                    && (is_combining || base.first_char().is_alphabetic())
                    && (-slack..base.advance + slack).contains(&offset.x)
                    && offset.y.abs() < 0.6 * base.size
            })
        };
        let distance = |other: &usize| {
            let base = &glyphs[*other];
            (base.offset_to(center).x - base.advance / 2.0).abs() - base.advance / 2.0
        };
        let near = index.saturating_sub(ACCENT_REACH)..=index + ACCENT_REACH;
        let Some(base) =
            near.filter(is_under_accent).min_by(|a, b| distance(a).total_cmp(&distance(b)))
        else {
            continue;
        };
        let marks = if is_combining { accent.text.clone() } else { mark.into() };
        let follows_space = accent.follows_space && base > index;
        glyphs[index].is_invisible = true;
        let base = &mut glyphs[base];
        // TeX takes the dot off an i or a j to make room for the accent.
        base.text = base.text.replace('ı', "i").replace('ȷ', "j") + &marks;
        base.follows_space |= follows_space;
    }
    glyphs.retain(|glyph| !glyph.is_invisible);
}

/// Makes an initial that is several lines tall a letter of its first line.
pub fn shrink_drop_caps(glyphs: &mut [Glyph]) {
    for index in 1..glyphs.len() {
        let is_alone = index < 2 || glyphs[index - 2].size != glyphs[index - 1].size;
        let [initial, next] = &mut glyphs[index - 1..=index] else { continue };
        if !is_alone || initial.size < 2.0 * next.size || !initial.is_parallel_to(next) {
            continue;
        }
        let offset = initial.offset_to(next.origin);
        let is_beside = (offset.x - initial.advance).abs() < next.size
            && (-0.8 * initial.size..0.1 * next.size).contains(&offset.y);
        if is_beside && initial.first_char().is_uppercase() && next.first_char().is_alphabetic() {
            initial.origin = initial.point(0.0, offset.y);
            initial.size = next.size;
            initial.advance = offset.x - if next.follows_space { SPACE * next.size } else { 0.0 };
        }
    }
}

/// Finds vertical lines that are set one character at a time in a horizontal font.
pub fn turn_stacked_ideographs(glyphs: &mut [Glyph]) {
    let is_stacked = |above: &Glyph, below: &Glyph| {
        let offset = above.offset_to(below.origin) / above.size;
        [above, below]
            .iter()
            .all(|glyph| is_unspaced(glyph.first_char()) && glyph.direction.x > 0.999)
            && offset.x.abs() < 0.1
            && (0.85..1.2).contains(&offset.y)
    };
    for stack in glyphs.chunk_by_mut(is_stacked).filter(|stack| stack.len() >= 3) {
        stack.iter_mut().for_each(|glyph| glyph.make_vertical(glyph.advance));
    }
}
