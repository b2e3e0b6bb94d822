//! The areas of images, and of everything else that has to be read from pixels.

use hayro::kurbo::{Affine, Rect};

use crate::Unread;

/// How far apart areas may be and still touch, in points.
const TOLERANCE: f64 = 1.0;
/// The smallest sides of an image that holds a word, in points. Icons and rules are smaller.
const MIN_SIDES: [f64; 2] = [5.0, 20.0];

#[derive(Clone, Copy)]
pub struct ImageArea {
    pub area: Rect,
    /// Pixels per point.
    pub resolution: f64,
    /// Whether it is more than a few pixels that are stretched into a tint or a gradient.
    pub is_detailed: bool,
}

impl ImageArea {
    /// `transform` takes the image's pixels to points.
    pub fn new(area: Rect, [width, height]: [f64; 2], transform: Affine) -> Self {
        let [a, b, c, d, ..] = transform.as_coeffs();
        let (across, down) = (1.0 / a.hypot(b), 1.0 / c.hypot(d));
        let is_stretched = |pixels: f64, resolution: f64| pixels < 16.0 && resolution < 0.5;
        let is_detailed = !is_stretched(width, across) && !is_stretched(height, down);
        Self { area, resolution: across.max(down).clamp(1e-6, 1e6), is_detailed }
    }

    pub fn may_hold_text(&self) -> bool {
        let (width, height) = (self.area.width(), self.area.height());
        self.is_detailed && width.min(height) >= MIN_SIDES[0] && width.max(height) >= MIN_SIDES[1]
    }
}

/// The common part of two areas, if there is any.
pub fn overlap(a: Rect, b: Rect) -> Option<Rect> {
    Some(a.intersect(b)).filter(|common| a.is_finite() && common.area() > 0.0)
}

pub fn edges(area: Rect) -> [f32; 4] {
    [area.x0, area.y0, area.x1, area.y1].map(|edge| edge as f32)
}

fn touch(a: Rect, b: Rect) -> bool {
    a.inflate(TOLERANCE, TOLERANCE).overlaps(b)
}

/// Merges the strips, tiles and layers that one picture is cut into.
pub fn merge_tiles(images: Vec<ImageArea>) -> Vec<ImageArea> {
    merge(images, |first, second| {
        let (a, b) = (first.area, second.area);
        let is_same = |a: f64, b: f64| (a - b).abs() <= TOLERANCE;
        let is_in_line = is_same(a.x0, b.x0) && is_same(a.x1, b.x1)
            || is_same(a.y0, b.y0) && is_same(a.y1, b.y1);
        (is_in_line && touch(a, b)).then(|| ImageArea {
            area: a.union(b),
            resolution: first.resolution.max(second.resolution),
            is_detailed: first.is_detailed || second.is_detailed,
        })
    })
}

/// The images that may hold text and the areas of `drawn_text`, merged where they touch.
pub fn unread(images: &[ImageArea], drawn_text: &[Rect], page: Rect) -> Vec<Unread> {
    let images = images.iter().filter(|image| image.may_hold_text());
    let areas = images
        .map(|image| (image.area, Some(image.resolution)))
        .chain(drawn_text.iter().filter_map(|area| Some((overlap(*area, page)?, None))));
    let merged = merge(areas, |&(a, first), &(b, second)| {
        touch(a, b)
            .then(|| (a.union(b), first.zip(second).map(|(first, second)| first.max(second))))
    });
    let unread = |(area, resolution): (Rect, Option<f64>)| Unread {
        area: edges(area),
        pixels_per_point: resolution.map(|resolution| resolution as f32),
    };
    merged.into_iter().map(unread).collect()
}

/// Joins items until no two can be joined.
fn merge<T>(items: impl IntoIterator<Item = T>, join: impl Fn(&T, &T) -> Option<T>) -> Vec<T> {
    let mut merged: Vec<T> = Vec::new();
    for mut item in items {
        while let Some((index, joined)) = merged
            .iter()
            .enumerate()
            .rev()
            .find_map(|(index, other)| Some((index, join(other, &item)?)))
        {
            merged.remove(index);
            item = joined;
        }
        merged.push(item);
    }
    merged
}
