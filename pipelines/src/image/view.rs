//! A part of an image as someone sees it who has turned the image upright.

use std::borrow::Cow;

use super::bounds::Bounds;
use super::geometry::Rectangle;
use super::warp::Warp;
use super::{Image, Size};

#[derive(Clone, Copy)]
pub(crate) struct View {
    /// The part, in whole pixels of the image, with the viewer's top.
    rectangle: Rectangle,
    quarters: usize,
}

impl View {
    /// The view of at least one pixel within an image whose top is `quarters` sides clockwise.
    pub fn new(part: Bounds, image: Size, quarters: usize) -> Self {
        let within = |start: f64, end: f64, side: usize| {
            let start = start.floor().clamp(0.0, side as f64 - 1.0);
            (start, end.ceil().clamp(start + 1.0, side as f64))
        };
        let (left, right) = within(part.left, part.right, image.width);
        let (top, bottom) = within(part.top, part.bottom, image.height);
        let rectangle = Rectangle::from(Bounds { left, top, right, bottom });
        Self { rectangle: rectangle.turned(quarters), quarters }
    }

    pub fn size(&self) -> Size {
        let [width, height] = self.rectangle.sides().map(|side| side.round() as usize);
        Size { width, height }
    }

    pub fn cut<'a>(&self, image: &'a Image) -> Cow<'a, Image> {
        let corner = self.rectangle.corners[0].map(|at| at as usize);
        match self.quarters {
            0 if self.size() == image.size => Cow::Borrowed(image),
            0 => Cow::Owned(image.crop(corner, self.size())),
            _ => Cow::Owned(Warp::new(&self.rectangle, usize::MAX).apply(image)),
        }
    }

    /// Where a box of the view is in the image.
    pub fn to_image(self, Bounds { left, top, right, bottom }: Bounds) -> Bounds {
        let [width, height] = self.rectangle.sides();
        self.rectangle.part([left / width, right / width], [top / height, bottom / height]).into()
    }

    /// Where a rectangle of the image is in the view.
    pub fn locate(&self, rectangle: Rectangle) -> Bounds {
        let ([x, y], sides) = (self.rectangle.corners[0], self.rectangle.sides());
        let axes = self.rectangle.axes();
        let along = |corner: [f64; 2], axis: usize| {
            ((corner[0] - x) * axes[axis][0] + (corner[1] - y) * axes[axis][1]) / sides[axis]
        };
        Rectangle { corners: rectangle.corners.map(|it| [along(it, 0), along(it, 1)]) }.into()
    }
}
