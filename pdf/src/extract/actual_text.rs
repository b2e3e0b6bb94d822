//! Text that stands for a sequence of glyphs: `/ActualText`, or the mapping of one in a cluster.

use super::glyph::Glyph;
use super::unicode::{is_all_right_to_left, is_unspaced};

/// The most characters in a ligature. A glyph with more speaks for its neighbours too.
const MAX_LIGATURE: usize = 3;

/// Glyphs that spell `text` where `glyphs` are, or `None` if those are better left as they are.
pub fn replace(glyphs: &[Glyph], text: &str) -> Option<Vec<Glyph>> {
    let is_phrase =
        text.trim().contains(' ') || text.chars().filter(|c| is_unspaced(*c)).count() > 1;
    // A phrase's own glyphs have exact places, which its replacement would lack.
    if is_phrase && glyphs.iter().all(Glyph::is_mapped) { None } else { spread(glyphs, text) }
}

/// Some writers map one glyph of a shaped word to all of its text, and the others to nothing.
pub fn spread_clusters(glyphs: Vec<Glyph>) -> Vec<Glyph> {
    let is_speaker =
        |glyph: &Glyph| glyph.text.contains(' ') || glyph.text.chars().count() > MAX_LIGATURE;
    if !glyphs.iter().any(is_speaker) {
        return glyphs;
    }
    let is_one_cluster = |a: &Glyph, b: &Glyph| {
        a.font == b.font
            && !b.follows_space
            && [a, b].iter().all(|glyph| !glyph.is_mapped() || is_speaker(glyph))
    };
    let spell = |cluster: &[Glyph]| match cluster
        .iter()
        .filter(|glyph| glyph.is_mapped())
        .collect::<Vec<_>>()[..]
    {
        [speaker] if is_speaker(speaker) && speaker.text.chars().count() >= cluster.len() => {
            spread(cluster, &speaker.text)
        }
        _ => None,
    };
    glyphs
        .chunk_by(is_one_cluster)
        .flat_map(|cluster| spell(cluster).unwrap_or_else(|| cluster.to_vec()))
        .collect()
}

/// One glyph for each word of `text`, sharing the room of `glyphs` if those are on one line.
fn spread(glyphs: &[Glyph], text: &str) -> Option<Vec<Glyph>> {
    let first = glyphs.first()?;
    let mut words: Vec<&str> = text.split_whitespace().collect();
    let offsets = || glyphs.iter().map(|glyph| (first.offset_to(glyph.origin), glyph.advance));
    let is_one_line = offsets().all(|(offset, _)| offset.y.abs() < 0.8 * first.size);
    if words.is_empty() || !is_one_line {
        return None;
    }

    let start = offsets().map(|(offset, _)| offset.x).reduce(f64::min)?;
    let end = offsets().map(|(offset, advance)| offset.x + advance).reduce(f64::max)?;
    let characters: usize = words.iter().map(|word| word.chars().count() + 1).sum();
    let pitch = (end - start) / (characters - 1) as f64;
    let base = glyphs.iter().max_by(|a, b| a.advance.total_cmp(&b.advance))?;
    let baseline = first.offset_to(base.origin).y;

    if is_all_right_to_left(text) {
        words.reverse();
    }
    let mut along = start;
    let place = |(index, word): (usize, &str)| {
        let advance = pitch * word.chars().count() as f64;
        let origin = first.point(along, baseline);
        along += advance + pitch;
        let follows_space = index > 0 || first.follows_space;
        Glyph {
            text: word.into(),
            origin,
            advance,
            center: advance / 2.0,
            follows_space,
            ..base.clone()
        }
    };
    Some(words.into_iter().enumerate().map(place).collect())
}
