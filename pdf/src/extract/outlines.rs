//! Finding text that is drawn as paths: a run of small, intricate shapes that are not all alike.

use hayro::kurbo::{BezPath, PathEl, Rect};

/// The range of a letter's longer side, in points.
const LETTER_SIZES: std::ops::Range<f64> = 1.5..150.0;
/// The fewest segments in an intricate contour. A circle has 4, and a rounded box 8 or 9.
const MIN_SEGMENTS: usize = 10;

#[derive(Default)]
pub struct Outlines {
    areas: Vec<Rect>,
    run: Option<Run>,
}

/// Shapes that were drawn one after another, each near those before it.
struct Run {
    bounds: Rect,
    /// The longer side of the largest shape.
    size: f64,
    shapes: usize,
    has_curves: bool,
    /// A fingerprint of the first intricate shape.
    first_kind: Option<usize>,
    is_varied: bool,
}

impl Outlines {
    pub fn add_path(&mut self, path: &BezPath) {
        for contour in path.elements().chunk_by(|_, next| !matches!(next, PathEl::MoveTo(_))) {
            let points = contour.iter().filter_map(PathEl::end_point);
            let Some(bounds) =
                points.map(|point| Rect::from_points(point, point)).reduce(|a, b| a.union(b))
            else {
                continue;
            };
            let segments = contour.iter().skip(1).filter_map(PathEl::end_point).count();
            let has_curves = contour.iter().any(|element| matches!(element, PathEl::CurveTo(..)));
            self.add(bounds, has_curves, (segments >= MIN_SEGMENTS).then_some(segments));
        }
    }

    pub fn add_stencil(&mut self, bounds: Rect) {
        self.add(bounds, true, Some((bounds.width() * 8.0) as usize));
    }

    pub fn finish(mut self) -> Vec<Rect> {
        self.end_run();
        self.areas
    }

    fn add(&mut self, bounds: Rect, has_curves: bool, kind: Option<usize>) {
        let size = bounds.width().max(bounds.height());
        if !LETTER_SIZES.contains(&size) {
            return;
        }
        let is_near = |run: &Run| {
            let reach = 1.5 * run.size.max(size);
            size < 8.0 * run.size && run.bounds.inflate(reach, reach).overlaps(bounds)
        };
        if !self.run.as_ref().is_some_and(is_near) {
            self.end_run();
        }
        let run = self.run.get_or_insert(Run {
            bounds,
            size,
            shapes: 0,
            has_curves,
            first_kind: None,
            is_varied: false,
        });
        run.bounds = run.bounds.union(bounds);
        run.size = run.size.max(size);
        run.shapes += 1;
        run.has_curves |= has_curves;
        // The markers of a chart are all of one kind.
        run.is_varied |= kind.is_some_and(|kind| *run.first_kind.get_or_insert(kind) != kind);
    }

    fn end_run(&mut self) {
        if let Some(run) =
            self.run.take().filter(|run| run.shapes >= 3 && run.has_curves && run.is_varied)
        {
            // The margin takes in a letter at either end that is a plain rectangle.
            self.areas.push(run.bounds.inflate(run.size / 2.0, run.size / 2.0));
        }
    }
}
