//! A hayro device that records what a page draws, and draws nothing.

use std::collections::HashMap;

use hayro::hayro_interpret::font::GlyphRun;
use hayro::hayro_interpret::hayro_cmap::WritingMode;
use hayro::hayro_interpret::pattern::Pattern;
use hayro::hayro_interpret::{
    BlendMode, CacheKey, ClipPath, Device, DrawMode, DrawProps, Image, ImageDrawProps, Paint,
    SoftMask,
};
use hayro::hayro_syntax::object::dict::keys::{ACTUAL_TEXT, MASK, SMASK, SMASK_IN_DATA};
use hayro::hayro_syntax::object::{self, Dict};
use hayro::kurbo::{Affine, BezPath, PathEl, Rect, Shape};

use super::areas::{self, ImageArea, overlap};
use super::cleanup::Cover;
use super::glyph::Glyph;
use super::glyph_reader::GlyphReader;
use super::outlines::Outlines;
use super::{actual_text, unicode};
use crate::worker::font_table::FontTable;

/// The thickest line that counts as a rule between cells, in points.
const MAX_RULE: f64 = 3.0;

/// What the clips and groups around an object do to it.
#[derive(Clone, Copy)]
struct Layer {
    clip: Rect,
    /// Whether all of `clip` is open, and what is drawn there hides what is under it.
    is_solid: bool,
    is_invisible: bool,
}

pub struct Collector<'f, 'a> {
    pub glyphs: Vec<Glyph>,
    pub covers: Vec<Cover>,
    pub rules: Vec<Rect>,
    pub images: Vec<ImageArea>,
    pub outlines: Outlines,
    /// The areas that are filled with a pattern that holds text.
    pub pattern_text: Vec<Rect>,
    fonts: &'f FontTable<'a>,
    layer: Layer,
    outer_layers: Vec<Layer>,
    /// For each open marked sequence, its first glyph and the text that stands for it.
    marked: Vec<(usize, Option<String>)>,
    reader: GlyphReader<'f, 'a>,
    /// The first glyph that may turn out to be part of a clip.
    clip_text_start: usize,
    /// For each pattern, whether it holds text, and the resolution of its images.
    patterns: HashMap<u128, (bool, Option<f64>)>,
}

impl<'f, 'a> Collector<'f, 'a> {
    pub fn new(fonts: &'f FontTable<'a>, clip: Rect) -> Self {
        Self {
            glyphs: Vec::new(),
            covers: Vec::new(),
            rules: Vec::new(),
            images: Vec::new(),
            outlines: Outlines::default(),
            pattern_text: Vec::new(),
            fonts,
            layer: Layer { clip, is_solid: true, is_invisible: false },
            outer_layers: Vec::new(),
            marked: Vec::new(),
            reader: GlyphReader::new(fonts),
            clip_text_start: 0,
            patterns: HashMap::new(),
        }
    }

    fn push_layer(&mut self, layer: Layer) {
        self.outer_layers.push(std::mem::replace(&mut self.layer, layer));
    }

    fn pop_layer(&mut self) {
        self.layer = self.outer_layers.pop().unwrap_or(self.layer);
    }

    fn visible_part(&self, area: Rect) -> Option<Rect> {
        overlap(area, self.layer.clip).filter(|_| !self.layer.is_invisible)
    }

    fn cover(&mut self, area: Rect, transform: Affine) {
        let [a, b, c, d, ..] = transform.as_coeffs().map(f64::abs);
        let is_axis_aligned = (b + c).min(a + d) < 0.02 * (a + b + c + d);
        if self.layer.is_solid && is_axis_aligned && !self.glyphs.is_empty() {
            self.covers.push(Cover { area, glyphs_under: self.glyphs.len() });
        }
    }

    fn fill_with_pattern(&mut self, area: Rect, paint: &Paint<'a>) {
        let Paint::Pattern(pattern) = paint else { return };
        let Pattern::Tiling(tiling) = &**pattern else { return };
        let (has_text, resolution) =
            *self.patterns.entry(tiling.cache_key()).or_insert_with(|| {
                let mut cell =
                    Self::new(self.fonts, tiling.matrix.transform_rect_bbox(tiling.bbox));
                tiling.interpret(&mut cell, tiling.matrix);
                let images =
                    areas::merge_tiles(cell.images).into_iter().filter(ImageArea::may_hold_text);
                let has_text = !cell.glyphs.is_empty() || !cell.outlines.finish().is_empty();
                (has_text, images.map(|image| image.resolution).reduce(f64::max))
            });
        self.images.extend(resolution.map(|resolution| ImageArea {
            area,
            resolution,
            is_detailed: true,
        }));
        self.pattern_text.extend(has_text.then_some(area));
    }
}

fn opacity(paint: &Paint) -> f32 {
    match paint {
        Paint::Color(color) => color.to_rgba().components()[3],
        // A pattern may have holes.
        Paint::Pattern(_) => 0.5,
    }
}

impl<'a> Device<'a> for Collector<'_, 'a> {
    fn draw_glyph_run(&mut self, run: &GlyphRun<'_, 'a>, props: DrawProps<'a>, mode: &DrawMode) {
        if self.layer.is_invisible || opacity(&props.paint) == 0.0 {
            return;
        }
        let is_vertical = run.writing_mode() == WritingMode::Vertical;
        for glyph in run.glyphs() {
            if let Some(glyph) = self.reader.read(glyph, props.transform, is_vertical)
                && self.layer.clip.contains(glyph.middle())
            {
                let is_invisible = matches!(mode, DrawMode::Invisible);
                let is_thickened = matches!(mode, DrawMode::Stroke(_));
                self.glyphs.push(Glyph { is_invisible, is_thickened, ..glyph });
            }
        }
    }

    fn draw_path(&mut self, path: &BezPath, props: DrawProps<'a>, mode: &DrawMode) {
        let bounds = props.transform.transform_rect_bbox(path.control_box());
        let Some(area) = self.visible_part(bounds.inflate(0.01, 0.01)) else { return };
        if opacity(&props.paint) == 0.0 {
            return;
        }
        let path = props.transform * path;
        if matches!(mode, DrawMode::Stroke(_)) {
            let straight = path.segments().filter_map(|segment| segment.as_line());
            let boxes = straight.map(|line| Rect::from_points(line.p0, line.p1));
            self.rules.extend(boxes.filter(|line| line.width().min(line.height()) < 1.0));
        } else if area.width().min(area.height()) < MAX_RULE && path.elements().len() < 7 {
            self.rules.push(area);
        } else {
            self.outlines.add_path(&path);
            self.fill_with_pattern(area, &props.paint);
        }
    }

    fn draw_rect(&mut self, rect: &Rect, props: DrawProps<'a>, mode: &DrawMode) {
        if matches!(mode, DrawMode::Fill(_))
            && opacity(&props.paint) == 1.0
            && props.soft_mask.is_none()
            && props.blend_mode == BlendMode::Normal
            && let Some(area) = self.visible_part(props.transform.transform_rect_bbox(*rect))
            && area.width().min(area.height()) >= MAX_RULE
        {
            self.cover(area, props.transform);
        }
        self.draw_path(&rect.to_path(0.1), props, mode);
    }

    fn draw_image(&mut self, image: Image<'a, '_>, props: ImageDrawProps<'a>) {
        let pixels = [image.width(), image.height()].map(f64::from);
        let bounds = props.transform.transform_rect_bbox(Rect::new(0.0, 0.0, pixels[0], pixels[1]));
        let Some(area) = self.visible_part(bounds) else { return };
        match &image {
            // Some writers draw each letter as a stencil.
            Image::Stencil(_) => self.outlines.add_stencil(area),
            Image::Raster(raster) => {
                let dict = raster.stream().dict();
                if ![MASK, SMASK, SMASK_IN_DATA].iter().any(|key| dict.contains_key(key)) {
                    self.cover(area, props.transform);
                }
            }
        }
        self.images.push(ImageArea::new(area, pixels, props.transform));
    }

    fn push_clip_path(&mut self, clip: &ClipPath) {
        let bounds = clip.path.control_box();
        let is_corner = |element: &PathEl| match element {
            PathEl::MoveTo(p) | PathEl::LineTo(p) => {
                (p.x == bounds.x0 || p.x == bounds.x1) && (p.y == bounds.y0 || p.y == bounds.y1)
            }
            other => *other == PathEl::ClosePath,
        };
        let elements = clip.path.elements();
        let is_rectangle = (5..=6).contains(&elements.len()) && elements.iter().all(is_corner);
        // Text that is only a clip comes as invisible text, and then as a path of its outlines.
        let start = std::mem::replace(&mut self.clip_text_start, self.glyphs.len());
        for glyph in self.glyphs.iter_mut().skip(start).rev().take_while(|glyph| glyph.is_invisible)
        {
            if is_rectangle
                || !bounds.inflate(glyph.size / 2.0, glyph.size / 2.0).contains(glyph.middle())
            {
                break;
            }
            glyph.is_invisible = false;
        }
        self.push_layer(Layer {
            clip: self.layer.clip.intersect(bounds),
            is_solid: self.layer.is_solid && is_rectangle,
            ..self.layer
        });
    }

    fn pop_clip(&mut self) {
        self.pop_layer();
    }

    fn push_transparency_group(
        &mut self,
        opacity: f32,
        mask: Option<SoftMask<'a>>,
        blend_mode: BlendMode,
        _: bool,
        _: bool,
    ) {
        let is_solid = opacity >= 1.0 && mask.is_none() && blend_mode == BlendMode::Normal;
        self.push_layer(Layer {
            is_solid: self.layer.is_solid && is_solid,
            is_invisible: self.layer.is_invisible || opacity <= 0.0,
            ..self.layer
        });
    }

    fn pop_transparency_group(&mut self) {
        self.pop_layer();
    }

    fn begin_marked_content(&mut self, _: &[u8], properties: Option<&Dict<'_>>) {
        let text = properties.and_then(|properties| properties.get::<object::String>(ACTUAL_TEXT));
        let text =
            text.and_then(|text| unicode::plain(&unicode::decode_text_string(text.as_bytes())));
        self.marked.push((self.glyphs.len(), text));
    }

    fn end_marked_content(&mut self) {
        if let Some((start, Some(text))) = self.marked.pop()
            && let Some(replacement) = actual_text::replace(&self.glyphs[start..], &text)
        {
            self.glyphs.splice(start.., replacement);
        }
    }
}
