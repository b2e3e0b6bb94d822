//! The axes of a page's text, in which its lines are level however the page lies.

use std::f64::consts::{FRAC_PI_2, PI, TAU};

use crate::image::bounds::Bounds;
use crate::image::geometry::{Point, Rectangle};
use crate::statistics::weighted_median;

/// The angle beyond which a line, such as a stamp's, says nothing of how the page lies.
const MAX_STRAY: f64 = 5_f64.to_radians();

/// The angle beyond which a line is no part of the page's rows, however those curve.
const SLANT: f64 = 20_f64.to_radians();

/// The first axis runs the way that lines are read, and the second from one line to the next.
#[derive(Clone, Copy)]
pub(super) struct Axes {
    /// The quarter turns by which the page's top is clockwise from the image's.
    pub direction: usize,
    /// The unit vector along most lines, from the page's left to its right.
    along: Point,
    is_right_to_left: bool,
}

impl Axes {
    pub fn new(
        boxes: impl Iterator<Item = Rectangle>,
        direction: usize,
        is_right_to_left: bool,
    ) -> Self {
        let level = direction as f64 * FRAC_PI_2;
        let tilt_and_aspect = |each: Rectangle| {
            let each = each.turned(direction);
            let ([[x, y], _], [length, thickness]) = (each.axes(), each.sides());
            ((y.atan2(x) - level + PI).rem_euclid(TAU) - PI, length / thickness)
        };
        let lines = Vec::from_iter(boxes.map(tilt_and_aspect).filter(|line| line.1.is_normal()));
        let median = weighted_median(lines.iter().copied()).unwrap_or(0.0);
        // A long line counts for most, as its angle is surest.
        let parallel = lines.iter().filter(|(tilt, _)| (tilt - median).abs() <= MAX_STRAY);
        let (total, weight) = parallel.fold((0.0, 0.0), |(total, weight), (tilt, aspect)| {
            (total + tilt * aspect.powi(3), weight + aspect.powi(3))
        });
        let (y, x) = (level + if weight > 0.0 { total / weight } else { 0.0 }).sin_cos();
        Self { direction, along: [x, y], is_right_to_left }
    }

    /// Whether a long rectangle lies at an angle to both axes.
    pub fn is_slanted(&self, rectangle: Rectangle) -> bool {
        let ([[across, down], _], [x, y]) = (rectangle.axes(), self.along);
        let angle = (down * x - across * y).atan2(across * x + down * y).rem_euclid(FRAC_PI_2);
        rectangle.longer_side() > 3.0 * rectangle.shorter_side()
            && angle.min(FRAC_PI_2 - angle) > SLANT
    }

    /// The box with the rectangle's centre and sides, which is level in these axes.
    pub fn place(&self, rectangle: Rectangle) -> Bounds {
        let ([across, down], [x, y]) = (rectangle.at([0.5; 2]), self.along);
        let forward = if self.is_right_to_left { -1.0 } else { 1.0 };
        let centre = [forward * (across * x + down * y), down * x - across * y];
        Bounds::centred(centre, rectangle.turned(self.direction).sides())
    }
}
