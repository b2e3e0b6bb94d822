//! A page of a PDF in pixels: its own text, and pictures of its parts.

use std::f64::consts::FRAC_PI_2;
use std::sync::Arc;

use sampan_pdf::{Contents, Pdf, StyledLine, Unread};

use crate::error::{Result, bail};
use crate::image::bounds::Bounds;
use crate::image::geometry::Rectangle;
use crate::image::{Header, Image, Size};
use crate::layout::{Font, TextLine, Word, spell};

/// The pixels to a point in which places are given. It is PaddleX's, and makes 144 dpi.
const SCALE: f64 = 2.0;
/// A poster gets a smaller scale, which keeps it to this many pixels and to a side that JPEG
/// allows.
const MAX_PAGE_PIXELS: f64 = 4096.0 * 4096.0;
const MAX_SIDE: f64 = 32_768.0;

/// The pixels to a point at which text that is not in an image is drawn to be recognised.
const DRAWING_SCALE: f64 = 3.0;
/// An image is drawn at its own resolution, up to 300 dpi or, on a small page, as many pixels as A4
/// has then.
const FINE_SCALE: f64 = 300.0 / 72.0;
const A4_PIXELS: f64 = 2480.0 * 3508.0;
const MAX_PATCH_PIXELS: f64 = 32e6;
/// More parts than this are recognised as one, as each costs a run of the detector.
const MAX_PATCHES: usize = 4;

/// A large map has some tens of thousands of labels.
const MAX_LINES: usize = 50_000;

/// The memory of drawing, as a multiple of the picture's: the canvas, a decoded image and the
/// result.
const DRAWING_COPIES: usize = 3;

#[derive(Clone)]
pub(crate) struct PdfPage {
    pdf: Arc<Pdf>,
    index: usize,
    /// The width and the height in points.
    points: [f64; 2],
    size: Size,
}

/// What a page gives without being drawn.
pub(crate) struct TextLayer {
    /// The text that is sound and seen.
    pub lines: Vec<TextLine>,
    /// Those of the lines whose font is missing, so that no picture of the page shows them.
    pub undrawn: Vec<TextLine>,
    pub pictures: Vec<Bounds>,
    /// The parts that may hold more text, the largest first.
    pub unread: Vec<Patch>,
    /// The whole page, at the resolution of its finest image.
    pub whole: Patch,
}

/// A part of a page, and the size at which it is drawn.
#[derive(Clone, Copy)]
pub(crate) struct Patch {
    pub bounds: Bounds,
    pub size: Size,
}

impl PdfPage {
    pub fn new(pdf: Arc<Pdf>, index: usize) -> Self {
        let points = pdf.page_sizes()[index].map(f64::from);
        Self { pdf, index, points, size: size_at(points, SCALE, MAX_PAGE_PIXELS) }
    }

    pub fn header(&self) -> Header {
        let dpi = self.scale().map(|scale| (72.0 * scale).round().max(1.0) as u32);
        Header::drawn(self.size, dpi, self.patch().drawing_bytes())
    }

    /// The whole page, at the size of its header.
    pub fn patch(&self) -> Patch {
        Patch { bounds: self.size.into(), size: self.size }
    }

    pub async fn draw(&self, Patch { bounds, size }: Patch) -> Result<Image> {
        let (sides, scale) = (bounds.to_array(), self.scale());
        let area = std::array::from_fn(|at| (sides[at] / scale[at % 2]) as f32);
        let bytes =
            self.pdf.render(self.index, area, [size.width as u32, size.height as u32]).await?;
        Ok(Image { size, bytes })
    }

    pub async fn text_layer(&self) -> Result<TextLayer> {
        let Contents { lines, pictures, unread } = self.pdf.contents(self.index).await?;
        if lines.len() > MAX_LINES {
            bail!(TooLarge, "page {} has over {MAX_LINES} lines of text", self.index + 1);
        }
        let part = |it: &Unread| {
            (Bounds::from(it.area), it.pixels_per_point.map_or(DRAWING_SCALE, f64::from))
        };
        let mut parts = Vec::from_iter(unread.iter().map(part));
        let together =
            parts.iter().copied().reduce(|one, other| (one.0.union(other.0), one.1.max(other.1)));
        if let Some(all) = together {
            let total: f64 = parts.iter().map(|(area, _)| area.area()).sum();
            if parts.len() > MAX_PATCHES || 2.0 * total > all.0.area() {
                parts = vec![all];
            }
        }
        let mut unread =
            Vec::from_iter(parts.into_iter().map(|(area, scale)| self.fine_patch(area, scale)));
        unread.sort_by_key(|patch| std::cmp::Reverse(patch.size.area()));

        let least_scale = if lines.is_empty() { 0.0 } else { DRAWING_SCALE };
        let scale = together.map_or(least_scale, |(_, scale)| scale.max(least_scale));
        Ok(TextLayer {
            undrawn: lines
                .iter()
                .filter(|line| !line.is_drawn)
                .map(|line| self.line(line.clone()))
                .collect(),
            lines: lines.into_iter().map(|line| self.line(line)).collect(),
            pictures: pictures.into_iter().map(|area| self.in_pixels(area.into())).collect(),
            unread,
            whole: self.fine_patch([0.0, 0.0, self.points[0], self.points[1]].into(), scale),
        })
    }

    /// The patch in which to recognise an `area` in points, which has detail down to `scale`.
    fn fine_patch(&self, area: Bounds, scale: f64) -> Patch {
        let finest = FINE_SCALE.max((A4_PIXELS / (self.points[0] * self.points[1])).sqrt());
        let scale = scale.min(finest).max(self.scale()[0]);
        let size = size_at([area.width(), area.height()], scale, MAX_PATCH_PIXELS);
        Patch { bounds: self.in_pixels(area), size }
    }

    fn line(
        &self,
        StyledLine { line, font_size, is_bold, is_monospaced, .. }: StyledLine,
    ) -> TextLine {
        let scale = self.scale();
        let corners =
            line.corners.map(|corner| [0, 1].map(|axis| f64::from(corner[axis]) * scale[axis]));
        let [[x, y], _] = Rectangle { corners }.axes();
        let direction = (y.atan2(x) / FRAC_PI_2).round().rem_euclid(4.0) as usize;
        let word =
            |sampan_pdf::Word { text, span, follows_space }| Word { text, span, follows_space };
        let words = Vec::from_iter(line.words.into_iter().map(word));
        TextLine {
            rectangle: Rectangle { corners }.turned(4 - direction),
            direction,
            text: spell(&words),
            words,
            score: 1.0,
            font: Some(Font { size: f64::from(font_size) * scale[0], is_bold, is_monospaced }),
        }
    }

    /// The pixels to a point, across and down.
    fn scale(&self) -> [f64; 2] {
        [self.size.width as f64 / self.points[0], self.size.height as f64 / self.points[1]]
    }

    fn in_pixels(&self, area: Bounds) -> Bounds {
        let (sides, scale) = (area.to_array(), self.scale());
        std::array::from_fn::<_, 4, _>(|at| sides[at] * scale[at % 2]).into()
    }
}

impl Patch {
    pub fn drawing_bytes(&self) -> usize {
        DRAWING_COPIES * self.size.bytes()
    }

    /// Where a rectangle of the patch's picture is on the page.
    pub fn to_page(self, rectangle: Rectangle) -> Rectangle {
        let Size { width, height } = self.size;
        let place = |[x, y]: [f64; 2]| {
            Rectangle::from(self.bounds).at([x / width as f64, y / height as f64])
        };
        Rectangle { corners: rectangle.corners.map(place) }
    }
}

/// The size of these sides in points at `scale`, or at the largest scale that gives `max_pixels`.
fn size_at([width, height]: [f64; 2], scale: f64, max_pixels: f64) -> Size {
    let scale = scale.min((max_pixels / (width * height)).sqrt()).min(MAX_SIDE / width.max(height));
    // The sides come from `f32`, whose rounding must not add a pixel.
    let [width, height] =
        [width, height].map(|side| ((side * scale - 0.01).ceil() as usize).max(1));
    Size { width, height }
}
