//! The text layer of a page: invisible words, each stretched over its own pixels.
//!
//! Viewers rebuild words and lines from where the glyphs lie, so the layout here is the one that a
//! typesetter would leave: glyphs from left to right, with a gap at each space and nowhere else.

use pdf_writer::types::TextRenderingMode;
use pdf_writer::{Content, Name, Str};
use unicode_bidi::ParagraphBidiInfo;

use super::font::Font;
use super::truetype::{ADVANCE, DESCENT, EM};
use crate::{Line, Result};

/// The least width of a space, in ems. Poppler overlooks one of 0.15 or less.
const MIN_SPACE: f32 = 0.16;
/// The least width of a glyph, in points. PDFium drops text that is narrower than 0.01.
const MIN_ADVANCE: f32 = 0.05;
/// The least height of a line, in points.
const MIN_HEIGHT: f32 = 1.0;
/// The sine of the largest angle, about 10 degrees, at which a line's words are set level.
const MAX_SKEW: f32 = 0.17;
/// How far setting a word level may move its ends, in ems.
const MAX_TILT: f32 = 0.3;
/// How far a word may be drawn towards the height of its line's middle, in ems.
const MAX_SHIFT: f32 = 0.2;
/// The bound on coordinates, far outside any page, which keeps all arithmetic finite.
const MAX_COORDINATE: f32 = 1e7;

/// The content stream that shows `lines`, and leaves the graphics state as it was. `to_user_space`
/// maps the lines' coordinates to the page's, and `name` is that of `font` in the page's resources.
pub(super) fn text_layer(
    lines: &[Line],
    to_user_space: [f32; 6],
    font: &mut Font,
    name: &str,
) -> Result<Vec<u8>> {
    let mut content = Content::new();
    content.save_state().transform(to_user_space);
    content.begin_text().set_text_rendering_mode(TextRenderingMode::Invisible);
    for line in lines {
        let baseline = Baseline::of(line);
        content.set_font(Name(name.as_bytes()), baseline.size);
        let mut runs = visual_runs(line, baseline.length);
        fit_gaps(&mut runs, MIN_SPACE * baseline.size);
        for Run { text, left, right, .. } in with_spaces(runs) {
            let advance = ((right - left) / text.len() as f32).max(MIN_ADVANCE);
            content.set_text_matrix(baseline.text_matrix(left, right));
            content.set_horizontal_scaling(100.0 * advance / (ems(ADVANCE) * baseline.size));
            content.show(Str(&font.encode(&text)?));
        }
    }
    content.end_text().restore_state();
    let mut stream = content.finish().into_vec();
    stream.push(b'\n');
    Ok(stream)
}

pub(super) fn has_text(lines: &[Line]) -> bool {
    lines.iter().flat_map(|line| &line.words).any(|word| !word.text.is_empty())
}

/// Where text of one em stands so as to fill a line's box.
struct Baseline {
    start: [f32; 2],
    /// The unit vector to the right, as a reader of the line sees it.
    direction: [f32; 2],
    length: f32,
    /// The font size, which is the height of the box.
    size: f32,
}

impl Baseline {
    fn of(line: &Line) -> Self {
        let corners = line.corners.map(|corner| corner.map(|x| bounded(x, MAX_COORDINATE)));
        let middle =
            |a: usize, b: usize| [0, 1].map(|axis| corners[a][axis].midpoint(corners[b][axis]));
        let (top, right, bottom, left) = (middle(0, 1), middle(1, 2), middle(2, 3), middle(3, 0));
        let along = [right[0] - left[0], right[1] - left[1]];
        let length = along[0].hypot(along[1]);
        let [cos, sin] = if length < MIN_ADVANCE { [1.0, 0.0] } else { along.map(|x| x / length) };
        let size = ((bottom[1] - top[1]) * cos - (bottom[0] - top[0]) * sin).abs().max(MIN_HEIGHT);
        let below_middle = (0.5 + ems(DESCENT)) * size;
        let start = [left[0] - below_middle * sin, left[1] + below_middle * cos];
        Self { start, direction: [cos, sin], length, size }
    }

    /// The matrix of the text between two distances from the start. It is mirrored, since the
    /// lines' y points down.
    ///
    /// Poppler breaks a word whose glyphs are not level, and a line whose words are half an em
    /// apart. So the words of a skewed scan are set level, as steps, and drawn towards one height.
    fn text_matrix(&self, left: f32, right: f32) -> [f32; 6] {
        let ([x, y], [cos, sin]) = (self.start, self.direction);
        let [level_cos, level_sin] =
            if cos.abs() > sin.abs() { [cos.signum(), 0.0] } else { [0.0, sin.signum()] };
        let skew = level_cos * sin - level_sin * cos;
        let (middle, half) = (left.midpoint(right), (right - left) / 2.0);
        if skew.abs() > MAX_SKEW || (half * skew).abs() > MAX_TILT * self.size {
            return [cos, sin, sin, -cos, x + left * cos, y + left * sin];
        }
        let limit = MAX_SHIFT * self.size;
        let rise = ((middle - self.length / 2.0) * skew).clamp(-limit, limit);
        let x = x + middle * cos - half * level_cos + rise * level_sin;
        let y = y + middle * sin - half * level_sin - rise * level_cos;
        [level_cos, level_sin, level_sin, -level_cos, x, y]
    }
}

/// A word as it is shown: its characters from left to right, and its edges along the baseline.
struct Run {
    /// The word's index in its line.
    index: usize,
    text: Vec<char>,
    left: f32,
    right: f32,
    /// If a space lies to the left of this run, the index of the word that is read after it.
    space: Option<usize>,
}

/// The words in visual order. A PDF holds Arabic and Hebrew so, and viewers reverse them.
fn visual_runs(line: &Line, length: f32) -> Vec<Run> {
    let words = Vec::from_iter(line.words.iter().filter(|word| !word.text.is_empty()));
    let (mut logical, mut starts) = (String::new(), Vec::new());
    for word in &words {
        logical.extend(word.follows_space.then_some(' '));
        starts.push(logical.len());
        logical.push_str(&word.text);
    }
    let bidi = ParagraphBidiInfo::new(&logical, None);
    let mut runs = Vec::from_iter(words.iter().enumerate().map(|(index, word)| {
        let (characters, levels): (Vec<_>, Vec<_>) = word
            .text
            .char_indices()
            .map(|(at, character)| (character, bidi.levels[starts[index] + at]))
            .unzip();
        let text =
            ParagraphBidiInfo::reorder_visual(&levels).iter().map(|&at| characters[at]).collect();
        let [a, b] = word.span.map(|share| bounded(share, 2.0) * length);
        Run { index, text, left: a.min(b), right: a.max(b), space: None }
    }));
    if bidi.has_rtl() {
        runs.sort_by(|a, b| a.left.total_cmp(&b.left));
    }
    for at in 1..runs.len() {
        // Where the direction changes, neighbours on the page are not neighbours in the text. If
        // the later one ends a phrase that runs the other way, their gap is the one before the
        // phrase.
        let (a, b) = (runs[at - 1].index, runs[at].index);
        let beyond_later = if a > b { at.checked_sub(2) } else { Some(at + 1) };
        let ends_phrase =
            beyond_later.and_then(|at| runs.get(at)).is_some_and(|run| run.index + 1 == a.max(b));
        let next = if ends_phrase { a.min(b) + 1 } else { a.max(b) };
        runs[at].space = words[next].follows_space.then_some(next);
    }
    runs
}

/// Moves the facing edges of neighbours, so that a space has a gap and nothing else has one.
fn fit_gaps(runs: &mut [Run], min_space: f32) {
    for at in 1..runs.len() {
        let (before, run) = (&runs[at - 1], &runs[at]);
        let gap = if run.space.is_some() { (run.left - before.right).max(min_space) } else { 0.0 };
        // Each gives way by its share of their widths, so that a narrow word keeps most of its own.
        let [first, second] = [before, run].map(|run| (run.right - run.left).max(MIN_ADVANCE));
        let edge = before.right + (run.left - before.right - gap) * first / (first + second);
        (runs[at - 1].right, runs[at].left) = (edge, edge + gap);
    }
}

/// The runs and the spaces between them, in logical order, for readers that follow the content.
fn with_spaces(mut runs: Vec<Run>) -> Vec<Run> {
    let spaces = runs.windows(2).filter_map(|pair| {
        let (left, right) = (pair[0].right, pair[1].left);
        Some(Run { index: pair[1].space?, text: vec![' '], left, right, space: None })
    });
    runs.splice(..0, Vec::from_iter(spaces));
    runs.sort_by_key(|run| run.index);
    runs
}

fn ems(units: i16) -> f32 {
    f32::from(units) / f32::from(EM)
}

/// A number within `limit` of 0. A word with a wrong place can still be searched for.
pub(super) fn bounded(value: f32, limit: f32) -> f32 {
    if value.is_finite() { value.clamp(-limit, limit) } else { 0.0 }
}
