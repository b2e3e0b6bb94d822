//! Blocks: the paragraphs, headings, list items, figures and tables of a page.

use super::hyphens::Vocabulary;
use super::label::Label;
use super::line::TextLine;
use super::markers::{self, Marker};
use super::paragraphs::{Paragraph, Row};
use super::regions::Region;
use super::script;
use super::spans::{Body, Span};
use crate::image::bounds::Bounds;

/// The font sizes, over the body's, from which a heading has the levels 1, 2 and 3.
const HEADING_SIZES: [f64; 3] = [1.6, 1.27, 1.1];
/// The least such size that marks a heading by itself: a font's own, and one that is estimated.
const LARGE: [f64; 2] = [1.15, 1.22];
const MAX_HEADING_ROWS: usize = 4;
/// The most ems of a heading that only its weight or its number marks.
const MAX_PLAIN_HEADING: f64 = 40.0;

pub(crate) struct Block {
    pub label: Label,
    pub form: Form,
    /// The text. That of a table or of code has a line for each row.
    pub text: String,
    /// The box in the pixels of the page's image.
    pub bounds: Bounds,
    /// The indices of its lines on the page.
    pub lines: Vec<usize>,
    /// Whether it may be the rest of a paragraph from another column or page.
    pub may_continue: bool,
    /// Whether its last sentence goes on in another column or page.
    pub is_open: bool,
    /// Its place in the layout model's reading order.
    pub(super) order: Option<usize>,
}

/// How a block's text is set.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Plain,
    Heading {
        level: usize,
    },
    /// `depth` is the number of lists around its own.
    ListItem {
        marker: Marker,
        depth: usize,
    },
    Code,
}

/// Makes a page's blocks, in reading order.
pub(super) struct BlockBuilder<'a> {
    lines: &'a [TextLine],
    regions: &'a [Region],
    vocabulary: Vocabulary,
    body: Body,
    /// The left edges of the open lists' markers, the outermost first.
    list_edges: Vec<f64>,
}

impl Block {
    /// A list item's text without a marker that Markdown has too.
    pub fn body(&self) -> &str {
        match self.form {
            Form::ListItem { .. } => markers::list_item(&self.text).map_or(&self.text, |it| it.1),
            _ => &self.text,
        }
    }

    /// Whether it is the rest of the paragraph that `before` begins.
    pub fn continues(&self, before: &Self) -> bool {
        self.may_continue && before.is_open
    }

    pub(super) fn plain(label: Label, text: String, bounds: Bounds, lines: Vec<usize>) -> Self {
        let form = Form::Plain;
        Self { label, form, text, bounds, lines, may_continue: false, is_open: false, order: None }
    }
}

impl<'a> BlockBuilder<'a> {
    pub fn new(lines: &'a [TextLine], body: Body, regions: &'a [Region]) -> Self {
        let vocabulary = Vocabulary::new(lines.iter().map(|line| &*line.text));
        Self { lines, regions, vocabulary, body, list_edges: Vec::new() }
    }

    /// A block of the text of `spans`, which is yet to be given its form.
    pub fn plain<'s>(&self, label: Label, spans: impl Iterator<Item = &'s Span> + Clone) -> Block {
        let lines = Vec::from_iter(spans.clone().flat_map(|span| span.lines.iter().copied()));
        let bounds = Bounds::around(lines.iter().map(|&at| self.lines[at].rectangle.into()));
        let mut text = String::new();
        spans.for_each(|span| self.vocabulary.append(&mut text, &span.text));
        Block::plain(label, text, bounds, lines)
    }

    pub fn table(&self, rows: &[Row]) -> Block {
        Block { text: as_lines(rows), ..self.plain(Label::Table, rows.iter().map(|row| &row.span)) }
    }

    pub fn paragraph(&mut self, paragraph: &Paragraph) -> Block {
        let mut block = self.plain(paragraph.label(self.regions), paragraph.spans());
        block.order = paragraph.region(self.regions).and_then(|region| region.order);
        let first = &paragraph.rows[0].span;
        if markers::is_caption(&block.text) {
            block.label = Label::FigureTitle;
        } else if let Some(level) = self.heading_level(paragraph, &block) {
            block.label = if level == 1 { Label::DocTitle } else { Label::ParagraphTitle };
            block.form = Form::Heading { level };
        } else if let Some((marker, _)) =
            markers::list_item(&block.text).filter(|it| !it.1.is_empty())
        {
            block.form = Form::ListItem { marker, depth: self.list_depth(first) };
        } else if first.is_monospaced && !self.body.is_monospaced && paragraph.rows.len() > 1 {
            (block.form, block.text) = (Form::Code, as_code(paragraph));
        }
        if !matches!(block.form, Form::ListItem { .. }) {
            self.list_edges.clear();
        }
        if block.label.is_title() && !matches!(block.form, Form::Heading { .. }) {
            block.label = Label::Text;
        }
        let is_running_text =
            block.label != Label::FigureTitle && first.size > 0.85 * self.body.size;
        let is_fresh = paragraph.is_indented
            || block.text.starts_with(|it: char| it.is_uppercase() || it.is_numeric());
        block.may_continue = is_running_text && block.form == Form::Plain && !is_fresh;
        block.is_open = is_running_text
            && paragraph.is_open
            && matches!(block.form, Form::Plain | Form::ListItem { .. });
        block
    }

    /// A level depends on the page alone, and so on a size beside the body's and on a number.
    fn heading_level(&self, paragraph: &Paragraph, block: &Block) -> Option<usize> {
        let (rows, text) = (paragraph.rows, &*block.text);
        let first = &rows[0].span;
        let is_bulleted = matches!(markers::list_item(text), Some((Marker::Bullet, _)));
        let is_sentence = text.ends_with(['.', '。', ',', '，', ';', '；']);
        if rows.len() > MAX_HEADING_ROWS
            || rows[0].cells > 1
            || is_bulleted
            || first.is_sideways
            || !script::is_wordy(text)
        {
            return None;
        }
        let size = Body::of(paragraph.spans()).size / self.body.size;
        let depth = markers::section_depth(text);
        let is_short = script::width_in_ems(text) < MAX_PLAIN_HEADING
            && !is_sentence
            && !text.starts_with(char::is_lowercase);
        let is_large = size >= LARGE[usize::from(!first.is_exact)];
        let is_bold =
            paragraph.spans().all(|span| span.is_bold) && !self.body.is_bold && size > 0.95;
        let is_numbered =
            depth.is_some() && markers::list_item(text).is_none() && rows.len() == 1 && size > 0.95;
        let is_heading = is_large && (!is_sentence || size >= HEADING_SIZES[0])
            || block.label.is_title() && !is_sentence
            || is_short && (is_bold || is_numbered);
        let by_size = 1 + HEADING_SIZES.iter().filter(|&&least| size < least).count();
        is_heading.then(|| match block.label {
            Label::DocTitle => 1,
            _ => depth.map_or(by_size, |depth| (depth + 1).min(6)),
        })
    }

    fn list_depth(&mut self, item: &Span) -> usize {
        let left = item.bounds.left;
        // A list that goes on in another column starts again from that column's edge.
        if self.list_edges.last().is_some_and(|last| left - last > 6.0 * item.size) {
            self.list_edges.clear();
        }
        self.list_edges.retain(|&edge| edge < left - 0.7 * item.size);
        self.list_edges.push(left);
        self.list_edges.len() - 1
    }
}

/// Keeps the bullets as text on a page where they are a form's boxes, which an empty one in an
/// outer list shows.
pub(super) fn keep_checkboxes(blocks: &mut [Block]) {
    let is_empty_box = |block: &Block| {
        matches!(block.form, Form::ListItem { depth: 0, .. })
            && markers::checkbox(&block.text) == Some(false)
    };
    if blocks.iter().any(is_empty_box) {
        let boxes = blocks.iter_mut().filter(|block| markers::checkbox(&block.text).is_some());
        boxes.for_each(|block| block.form = Form::Plain);
    }
}

pub(super) fn as_lines(rows: &[Row]) -> String {
    Vec::from_iter(rows.iter().map(|row| &*row.span.text)).join("\n")
}

/// The rows as lines, indented as they are on the page.
fn as_code(paragraph: &Paragraph) -> String {
    /// The advance of a typewriter's letters, in ems.
    const ADVANCE: f64 = 0.6;
    let left = Bounds::around(paragraph.spans().map(|span| span.bounds)).left;
    let line = |span: &Span| {
        let indent = ((span.bounds.left - left) / (ADVANCE * span.size)).round().min(80.0);
        " ".repeat(indent as usize) + &span.text
    };
    Vec::from_iter(paragraph.spans().map(line)).join("\n")
}
