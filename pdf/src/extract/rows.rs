//! Putting glyphs on baselines.

use std::collections::HashMap;

use hayro::kurbo::{Point, Rect, Vec2};

use super::glyph::{Glyph, SPACE};

/// The largest ratio of sizes in a line. A subscript's subscript is half the size of its text.
pub const MAX_SIZE_RATIO: f64 = 2.2;

/// Glyphs on one baseline, from left to right: all across the page at first, and later one line.
pub struct Row {
    /// A unit vector along the baseline. Places are measured along and across this.
    pub direction: Vec2,
    pub baseline: f64,
    pub glyphs: Vec<Glyph>,
    /// One for each glyph.
    pub places: Vec<Place>,
}

#[derive(Clone, Copy)]
pub struct Place {
    pub start: f64,
    /// The furthest end of this glyph and those before it.
    pub end: f64,
    /// Which stretch of the content stream on one baseline the glyph is from.
    pub run: usize,
    /// The glyph's rank in the content stream.
    pub order: usize,
}

impl Row {
    pub fn gap_before(&self, index: usize) -> f64 {
        self.places[index].start - self.places[index - 1].end
    }

    /// The em by which the gap before a glyph is measured.
    pub fn size_at(&self, index: usize) -> f64 {
        self.glyphs[index - 1].size.max(self.glyphs[index].size)
    }

    /// A glyph of the prevailing size.
    pub fn typical_glyph(&self) -> &Glyph {
        let mut glyphs: Vec<&Glyph> = self.glyphs.iter().collect();
        // Above the median, since a short line may be mostly subscripts.
        let rank = glyphs.len() * 2 / 3;
        glyphs.select_nth_unstable_by(rank, |a, b| a.size.total_cmp(&b.size)).1
    }

    pub fn font_size(&self) -> f64 {
        self.typical_glyph().size
    }

    pub fn order(&self) -> usize {
        self.places.iter().map(|place| place.order).min().unwrap_or(0)
    }

    pub fn bounds(&self) -> Rect {
        self.glyphs.iter().map(Glyph::bounds).reduce(|a, b| a.union(b)).unwrap_or_default()
    }

    pub fn point(&self, along: f64, across: f64) -> Point {
        (self.direction * along + self.direction.turn_90() * across).to_point()
    }

    pub fn split_off(&mut self, index: usize) -> Self {
        Self { glyphs: self.glyphs.split_off(index), places: self.places.split_off(index), ..*self }
    }
}

/// Glyphs that follow one another in the stream and share a baseline, with their superscripts.
struct Run {
    id: usize,
    /// The run's direction in steps of about a tenth of a degree.
    angle: i32,
    direction: Vec2,
    baseline: f64,
    size: f64,
    /// The glyphs, with their ranks in the stream.
    glyphs: Vec<(usize, Glyph)>,
}

impl Run {
    /// Whether `glyph` is on the baseline, or is a superscript or subscript of the last glyph.
    fn accepts(&self, glyph: &Glyph) -> bool {
        let Some((_, last)) = self.glyphs.last().filter(|(_, last)| last.is_parallel_to(glyph))
        else {
            return false;
        };
        let (small, large) = (self.size.min(glyph.size), self.size.max(glyph.size));
        let rise = (across(glyph.origin, self.direction) - self.baseline).abs();
        let is_near =
            (-3.0 * large..large).contains(&(last.offset_to(glyph.origin).x - last.advance));
        let max_rise = match is_near {
            true if small < 0.9 * large => 0.65,
            true => 0.45,
            false => 0.2,
        };
        large < MAX_SIZE_RATIO * small && rise < max_rise * large
    }
}

pub fn across(point: Point, direction: Vec2) -> f64 {
    point.to_vec2().dot(direction.turn_90())
}

/// Groups glyphs into rows, sorted by direction and then from top to bottom.
pub fn group(glyphs: Vec<Glyph>) -> Vec<Row> {
    let mut runs = runs(glyphs);
    runs.sort_by(|a, b| a.angle.cmp(&b.angle).then(a.baseline.total_cmp(&b.baseline)));
    let mut groups: Vec<Vec<Run>> = Vec::new();
    for run in runs {
        let is_level = |first: &Run| {
            first.angle == run.angle
                && run.baseline - first.baseline < 0.2 * run.size.min(first.size)
        };
        match groups.last_mut() {
            Some(group) if is_level(&group[0]) => group.push(run),
            _ => groups.push(vec![run]),
        }
    }
    groups.into_iter().map(merge).collect()
}

fn runs(glyphs: Vec<Glyph>) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    let mut directions = HashMap::new();
    for (order, glyph) in glyphs.into_iter().enumerate() {
        match runs.last_mut() {
            Some(run) if run.accepts(&glyph) => {
                // The run began with a superscript, as a footnote does.
                if glyph.size > 1.1 * run.size {
                    (run.size, run.baseline) = (glyph.size, across(glyph.origin, run.direction));
                }
                run.glyphs.push((order, glyph));
            }
            _ => {
                let angle = (glyph.direction.atan2().rem_euclid(std::f64::consts::TAU - 1e-3)
                    * 500.0)
                    .round() as i32;
                let direction = *directions.entry(angle).or_insert(glyph.direction);
                let (baseline, size) = (across(glyph.origin, direction), glyph.size);
                runs.push(Run {
                    id: runs.len(),
                    angle,
                    direction,
                    baseline,
                    size,
                    glyphs: vec![(order, glyph)],
                });
            }
        }
    }
    runs
}

/// Sorts the glyphs of level runs from left to right. Those that were drawn touching stay together,
/// so that words which overlap, or a superscript over a subscript, are not shuffled.
fn merge(runs: Vec<Run>) -> Row {
    let (direction, baseline) = (runs[0].direction, runs[0].baseline);
    let mut placed: Vec<(f64, Place, Glyph)> = Vec::new();
    for run in runs {
        for (order, glyph) in run.glyphs {
            let start = glyph.origin.to_vec2().dot(direction);
            let place = Place { start, end: start + glyph.advance, run: run.id, order };
            let key = match placed.last() {
                Some((key, last, _))
                    if last.run == run.id
                        && start >= last.start
                        && start - last.end < SPACE * glyph.size =>
                {
                    *key
                }
                _ => start,
            };
            placed.push((key, place, glyph));
        }
    }
    placed.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut end = f64::NEG_INFINITY;
    let with_furthest_end = |(_, place, glyph): (f64, Place, Glyph)| {
        end = end.max(place.end);
        (Place { end, ..place }, glyph)
    };
    let (places, glyphs) = placed.into_iter().map(with_furthest_end).unzip();
    Row { direction, baseline, glyphs, places }
}
