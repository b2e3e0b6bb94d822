//! The text of a page, under PaddleX's names.

use serde_json::{Value, json};

use crate::image::bounds::Bounds;
use crate::image::geometry::bounds;
use crate::image::{Image, Quad, Size};
use crate::layout::script::is_unspaced;
use crate::layout::{TextLine, Word};
use crate::pipeline::{Output, shortest};
use crate::tasks::unwarping::Unwarped;

pub(in crate::tasks) struct Page {
    /// Every line in reading order, however low its score.
    pub(super) lines: Vec<TextLine>,
    /// The direction of most lines.
    pub direction: usize,
    /// The size of the image that the lines lie in: the request's, or the unwarped one.
    pub size: Size,
    /// The raster images of a PDF's page.
    pub pictures: Vec<Bounds>,
    pub unwarped: Option<Unwarped>,
    /// The quarter turns by which the page lay clockwise, if a model was asked.
    pub(super) quarters: Option<usize>,
    /// The detector's settings.
    pub(super) detection: Value,
    pub(super) has_line_orientation: bool,
    pub(super) min_score: f32,
    pub(super) word_boxes: bool,
}

impl Page {
    pub fn kept_lines(&self) -> impl Iterator<Item = &TextLine> {
        self.lines.iter().filter(|line| line.score >= self.min_score)
    }

    /// The quarter turns by which the top of the page's pictures is clockwise from the image's.
    /// Chinese that runs down is taken for columns on an upright page, unless a model says
    /// otherwise.
    pub fn top(&self) -> usize {
        let characters = || self.lines.iter().flat_map(|line| line.text.chars());
        let is_chinese =
            || 2 * characters().filter(|&it| is_unspaced(it)).count() > characters().count();
        match self.quarters {
            Some(quarters) if self.unwarped.is_none() => quarters,
            _ if self.direction == 1 && is_chinese() => 0,
            _ => self.direction,
        }
    }

    /// What was done to the page before it was read, if anything.
    pub fn preprocessing(&self) -> Option<Value> {
        (self.quarters.is_some() || self.unwarped.is_some()).then(|| {
            json!({
                "model_settings": {
                    "use_doc_orientation_classify": self.quarters.is_some(),
                    "use_doc_unwarping": self.unwarped.is_some(),
                },
                "angle": self.quarters.map_or(-1, |quarters| 90 * quarters as i32),
            })
        })
    }

    fn corners(&self, line: &TextLine) -> Quad {
        line.rectangle.within(self.size)
    }
}

impl Output for Page {
    fn to_json(&self) -> Value {
        let all =
            |field: &dyn Fn(&TextLine) -> Value| Value::from_iter(self.lines.iter().map(field));
        let kept =
            |field: &dyn Fn(&TextLine) -> Value| Value::from_iter(self.kept_lines().map(field));
        let preprocessing = self.preprocessing();
        let angle = |line: &TextLine| {
            if self.has_line_orientation { line.direction as i32 / 2 } else { -1 }
        };
        let mut result = json!({
            "model_settings": {
                "use_doc_preprocessor": preprocessing.is_some(),
                "use_textline_orientation": self.has_line_orientation,
            },
            "text_det_params": self.detection,
            "text_type": "general",
            "text_rec_score_thresh": shortest(self.min_score),
            "return_word_box": self.word_boxes,
            "dt_polys": all(&|line| json!(self.corners(line))),
            "textline_orientation_angles": all(&|line| json!(angle(line))),
            "rec_texts": kept(&|line| json!(line.text)),
            "rec_scores": kept(&|line| json!(shortest(line.score))),
            "rec_polys": kept(&|line| json!(self.corners(line))),
            "rec_boxes": kept(&|line| json!(bounds(&self.corners(line)))),
        });
        if let Some(preprocessing) = preprocessing {
            result["doc_preprocessor_res"] = preprocessing;
        }
        if self.word_boxes {
            let words = |field: &dyn Fn(&TextLine, &Word) -> Value| {
                kept(&|line| line.words.iter().map(|word| field(line, word)).collect())
            };
            result["text_word"] = words(&|_, word| json!(word.text));
            result["text_word_boxes"] =
                words(&|line, word| json!(bounds(&line.word_rectangle(word).within(self.size))));
        }
        result
    }

    fn to_lines(&self) -> Vec<String> {
        self.kept_lines().map(|line| line.text.clone()).collect()
    }

    fn recognized_lines(&self) -> Vec<sampan_pdf::Line> {
        let word =
            |Word { text, span, follows_space }| sampan_pdf::Word { text, span, follows_space };
        let line = |line: &TextLine| sampan_pdf::Line {
            corners: line.upright().corners.map(|corner| corner.map(|at| at as f32)),
            words: line.words.iter().cloned().map(word).collect(),
        };
        self.kept_lines().filter(|line| line.font.is_none()).map(line).collect()
    }

    fn draw(&self, image: &mut Image) {
        self.unwarped.iter().for_each(|unwarped| unwarped.draw(image));
        self.kept_lines().for_each(|line| image.outline(&self.corners(line), 0));
    }
}
