//! Polygons in an image, where y grows downwards.

use super::Size;

/// A box's corners as `[x, y]` in pixels, clockwise from the top left.
pub type Quad = [[i32; 2]; 4];

pub(crate) type Point = [f64; 2];

/// The left, top, right and bottom of a box.
pub(crate) fn bounds(corners: &Quad) -> [i32; 4] {
    let around = |[left, top, right, bottom]: [i32; 4], &[x, y]: &[i32; 2]| {
        [left.min(x), top.min(y), right.max(x), bottom.max(y)]
    };
    corners.iter().fold([i32::MAX, i32::MAX, i32::MIN, i32::MIN], around)
}

/// Each corner with the next, and the last with the first.
pub(crate) fn edges<T: Copy>(corners: &[T]) -> impl Iterator<Item = (T, T)> {
    corners.iter().copied().zip(corners.iter().copied().cycle().skip(1))
}

/// The pixels of a line, with both its ends.
pub(crate) fn pixels_between(from: [i32; 2], to: [i32; 2]) -> impl Iterator<Item = [i32; 2]> {
    // From the left, and a tie stays behind, as OpenCV draws.
    let (from, to) = (from.min(to), from.max(to));
    let spans = [0, 1].map(|axis| i64::from(to[axis] - from[axis]));
    let steps = spans[0].abs().max(spans[1].abs()).max(1);
    (0..=steps).map(move |step| {
        let moved = |span: i64| span.signum() * ((2 * span.abs() * step + steps - 1) / (2 * steps));
        [0, 1].map(|axis| from[axis] + moved(spans[axis]) as i32)
    })
}

/// A rectangle at any angle.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rectangle {
    /// The corners, clockwise from the start of the top side.
    pub corners: [Point; 4],
}

impl Rectangle {
    /// The one of least area that holds `points`, unless they lie on a line. Its top is the side
    /// that points most nearly to the right.
    pub fn around(points: Vec<[i32; 2]>) -> Option<Self> {
        let hull = convex_hull(points);
        if hull.len() < 3 {
            return None;
        }
        // One of its sides lies along an edge of the hull.
        let (_, mut corners) = edges(&hull)
            .map(|(from, to)| {
                let [dx, dy] = [to[0] - from[0], to[1] - from[1]];
                let extent = |[a, b]: [f64; 2]| {
                    let reaches = hull.iter().map(|[x, y]| x * a + y * b);
                    reaches
                        .fold((f64::MAX, f64::MIN), |(low, high), at| (low.min(at), high.max(at)))
                };
                let ((left, right), (top, bottom)) = (extent([dx, dy]), extent([-dy, dx]));
                // Dividing last keeps corners that are whole numbers exact.
                let scale = dx * dx + dy * dy;
                let corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
                    .map(|(u, v)| [(u * dx - v * dy) / scale, (u * dy + v * dx) / scale]);
                ((right - left) * (bottom - top) / scale, corners)
            })
            .min_by(|one, other| one.0.total_cmp(&other.0))?;
        let rightward = |&first: &usize| {
            let [across, down] =
                [0, 1].map(|axis| corners[(first + 1) % 4][axis] - corners[first][axis]);
            across / across.hypot(down)
        };
        let first = (0..4).max_by(|one, other| rightward(one).total_cmp(&rightward(other)))?;
        corners.rotate_left(first);
        Some(Self { corners })
    }

    /// The upright one that holds `points`.
    pub fn upright(points: impl Iterator<Item = Point>) -> Self {
        let around = |[left, top, right, bottom]: [f64; 4], [x, y]: Point| {
            [left.min(x), top.min(y), right.max(x), bottom.max(y)]
        };
        let [left, top, right, bottom] =
            points.fold([f64::MAX, f64::MAX, f64::MIN, f64::MIN], around);
        Self { corners: [[left, top], [right, top], [right, bottom], [left, bottom]] }
    }

    /// The steps from the first corner along the top side, and along the left.
    pub fn axes(&self) -> [Point; 2] {
        let [x, y] = self.corners[0];
        [self.corners[1], self.corners[3]].map(|corner| [corner[0] - x, corner[1] - y])
    }

    /// The lengths of the top and of the left side.
    pub fn sides(&self) -> [f64; 2] {
        self.axes().map(|[x, y]| x.hypot(y))
    }

    pub fn area(&self) -> f64 {
        self.sides().iter().product()
    }

    pub fn shorter_side(&self) -> f64 {
        let [width, height] = self.sides();
        width.min(height)
    }

    pub fn longer_side(&self) -> f64 {
        let [width, height] = self.sides();
        width.max(height)
    }

    /// The point at these shares of the top and of the left side.
    pub fn at(&self, [along, down]: [f64; 2]) -> Point {
        let [top, left] = self.axes();
        [0, 1].map(|axis| self.corners[0][axis] + along * top[axis] + down * left[axis])
    }

    pub fn contains(&self, [x, y]: Point) -> bool {
        let [across, down] = [x - self.corners[0][0], y - self.corners[0][1]];
        self.axes().iter().all(|[a, b]| (0.0..=a * a + b * b).contains(&(across * a + down * b)))
    }

    /// The part between these shares of the top side, and of the left. They may lie outside.
    pub fn part(&self, [left, right]: [f64; 2], [top, bottom]: [f64; 2]) -> Self {
        Self {
            corners: [[left, top], [right, top], [right, bottom], [left, bottom]]
                .map(|shares| self.at(shares)),
        }
    }

    /// The rectangle with each side moved out by `distance`.
    pub fn grown(&self, distance: f64) -> Self {
        let [along, down] = self.sides().map(|side| [-distance / side, 1.0 + distance / side]);
        self.part(along, down)
    }

    /// The nearest whole pixels within an image of this size.
    pub fn within(&self, size: Size) -> Quad {
        let inside = |at: f64, side: usize| at.round().clamp(0.0, side as f64) as i32;
        self.corners.map(|[x, y]| [inside(x, size.width), inside(y, size.height)])
    }

    /// The same area, with its top so many sides further clockwise.
    pub fn turned(mut self, quarters: usize) -> Self {
        self.corners.rotate_left(quarters % 4);
        self
    }
}

/// Clockwise, by Andrew's monotone chain.
fn convex_hull(mut points: Vec<[i32; 2]>) -> Vec<[f64; 2]> {
    points.sort_unstable_by_key(|&[x, y]| (y, x));
    points.dedup();
    let mut hull: Vec<[f64; 2]> = Vec::new();
    for _ in 0..2 {
        let start = hull.len();
        for [x, y] in points.iter().map(|point| point.map(f64::from)) {
            while let [.., a, b] = hull[start..]
                && (b[0] - a[0]) * (y - a[1]) <= (b[1] - a[1]) * (x - a[0])
            {
                hull.pop();
            }
            hull.push([x, y]);
        }
        hull.pop();
        points.reverse();
    }
    hull
}
