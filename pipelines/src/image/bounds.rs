//! Upright boxes, in an image where y grows downwards.

use super::Size;
use super::geometry::{Point, Rectangle};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Bounds {
    pub left: f64,
    pub top: f64,
    pub right: f64,
    pub bottom: f64,
}

impl Bounds {
    pub fn centred([x, y]: Point, [width, height]: [f64; 2]) -> Self {
        Self { left: x, top: y, right: x, bottom: y }.grown([width / 2.0, height / 2.0])
    }

    /// The least box that holds all of `boxes`, of which there must be one.
    pub fn around(boxes: impl IntoIterator<Item = Self>) -> Self {
        boxes.into_iter().reduce(Self::union).expect("there is a box")
    }

    pub fn union(self, other: Self) -> Self {
        Self {
            left: self.left.min(other.left),
            top: self.top.min(other.top),
            right: self.right.max(other.right),
            bottom: self.bottom.max(other.bottom),
        }
    }

    /// The box with its sides moved out. It shrinks no further than to its centre.
    pub fn grown(self, [across, down]: [f64; 2]) -> Self {
        let (across, down) = (across.max(-self.width() / 2.0), down.max(-self.height() / 2.0));
        Self {
            left: self.left - across,
            top: self.top - down,
            right: self.right + across,
            bottom: self.bottom + down,
        }
    }

    pub fn width(self) -> f64 {
        self.right - self.left
    }

    pub fn height(self) -> f64 {
        self.bottom - self.top
    }

    pub fn area(self) -> f64 {
        self.width() * self.height()
    }

    pub fn centre_x(self) -> f64 {
        self.left.midpoint(self.right)
    }

    pub fn centre_y(self) -> f64 {
        self.top.midpoint(self.bottom)
    }

    /// The width that both boxes cover. If negative, it is the gap between them.
    pub fn overlap_x(self, other: Self) -> f64 {
        self.right.min(other.right) - self.left.max(other.left)
    }

    /// The height that both boxes cover. If negative, it is the gap between them.
    pub fn overlap_y(self, other: Self) -> f64 {
        self.bottom.min(other.bottom) - self.top.max(other.top)
    }

    /// The share of this box's area that lies in `other`.
    pub fn share_in(self, other: Self) -> f64 {
        let common = self.overlap_x(other).max(0.0) * self.overlap_y(other).max(0.0);
        common / self.area().max(f64::MIN_POSITIVE)
    }

    pub fn to_array(self) -> [f64; 4] {
        [self.left, self.top, self.right, self.bottom]
    }
}

impl<T: Into<f64>> From<[T; 4]> for Bounds {
    fn from(sides: [T; 4]) -> Self {
        let [left, top, right, bottom] = sides.map(Into::into);
        Self { left, top, right, bottom }
    }
}

impl From<Size> for Bounds {
    fn from(Size { width, height }: Size) -> Self {
        Self { left: 0.0, top: 0.0, right: width as f64, bottom: height as f64 }
    }
}

impl From<Rectangle> for Bounds {
    fn from(rectangle: Rectangle) -> Self {
        Self::around(rectangle.corners.map(|[x, y]| Self::from([x, y, x, y])))
    }
}

impl From<Bounds> for Rectangle {
    fn from(Bounds { left, top, right, bottom }: Bounds) -> Self {
        Self { corners: [[left, top], [right, top], [right, bottom], [left, bottom]] }
    }
}
