//! A layout model's regions, checked against the lines that lie in them.
//!
//! A model that was trained on other pages takes prose for a figure or a table now and then. Such a
//! region is dropped, so that its text is read as if the model had missed it.

use super::label::Label;
use super::order::prose_shares;
use super::spans::Span;
use super::{markers, script};
use crate::image::bounds::Bounds;

/// The share of a line, or of an object, that must lie in a region to belong to it.
const INSIDE: f64 = 0.6;
/// The most that text covers of a chart or a diagram.
const MAX_FIGURE_INK: f64 = 0.15;
/// A picture with text that takes more of the page than this is the page's scan or its background.
const MAX_FIGURE_AREA: f64 = 0.6;

/// A picture with this many lines, which are most of the page's, is a receipt or a form.
const MAX_LABELS: usize = 15;

/// A part of a page that a model has found, or a picture of a PDF.
#[derive(Clone, Copy)]
pub(crate) struct Region {
    pub label: Label,
    pub bounds: Bounds,
    /// Its place in the reading order, if the model gives one.
    pub order: Option<usize>,
}

/// A figure or a table, with the text that it holds.
pub(super) struct Object {
    /// The index of its region.
    pub region: usize,
    pub spans: Vec<Span>,
}

/// Moves the spans of figures and tables out of `spans`. `regions` are in the page's axes, the
/// likeliest first.
pub(super) fn take_objects(
    spans: &mut Vec<Span>,
    regions: &[Region],
    page: Bounds,
    em: f64,
) -> Vec<Object> {
    let is_sound = |&at: &usize| {
        let region = &regions[at];
        let inside = Vec::from_iter(spans.iter().filter(|span| holds(region, span)).cloned());
        let is_inline =
            inside.is_empty() && spans.iter().any(|span| region.bounds.share_in(span.bounds) > 0.3);
        let is_whole_text = inside.len() >= MAX_LABELS.max(spans.len() * 3 / 5);
        !(is_inline
            || region.label.is_picture() && is_whole_text
            || is_mistaken(region, &inside, page, em))
    };
    let all = (0..regions.len()).filter(|&at| regions[at].label.is_object());
    let sound = Vec::from_iter(all.filter(is_sound));
    let lies_in =
        |one: usize, other: usize| regions[one].bounds.share_in(regions[other].bounds) > INSIDE;
    let is_outermost = |&&at: &&usize| {
        !sound.iter().any(|&other| lies_in(at, other) && (other < at || !lies_in(other, at)))
    };
    let object = |&region: &usize| {
        let spans = spans.extract_if(.., |span| holds(&regions[region], span)).collect();
        Object { region, spans }
    };
    sound.iter().filter(is_outermost).map(object).collect()
}

/// Notes for each span the smallest region of text that it lies in.
pub(super) fn assign(spans: &mut [Span], regions: &[Region]) {
    let mut members = vec![Vec::new(); regions.len()];
    for (index, span) in spans.iter_mut().enumerate() {
        let around = regions.iter().enumerate().filter(|(_, region)| {
            !region.label.is_object() && span.bounds.share_in(region.bounds) > INSIDE
        });
        let smallest =
            around.min_by(|one, other| one.1.bounds.area().total_cmp(&other.1.bounds.area()));
        span.region = smallest.map(|(at, _)| at);
        span.region.iter().for_each(|&at| members[at].push(index));
    }
    for members in members.iter().filter(|members| members.len() > 1) {
        let is_column =
            members.windows(2).all(|pair| !spans[pair[0]].is_level_with(&spans[pair[1]]));
        for &at in members {
            spans[at].is_in_text_region = is_column && script::is_wordy(&spans[at].text);
        }
    }
}

fn holds(region: &Region, span: &Span) -> bool {
    // A seal is stamped over the text of the page.
    let least = if region.label == Label::Seal { 0.95 } else { INSIDE };
    span.bounds.share_in(region.bounds) > least && !markers::is_caption(&span.text)
}

fn is_mistaken(region: &Region, inside: &[Span], page: Bounds, em: f64) -> bool {
    let [solid, prose] = prose_shares(inside, em);
    match region.label {
        Label::Table => inside.len() < 3 || solid > 0.7,
        Label::Formula => solid > 0.5 || inside.iter().any(|span| has_sentence(&span.text)),
        Label::Seal | Label::HeaderImage | Label::FooterImage => solid > 0.5,
        _ if inside.is_empty() => false,
        _ => {
            let ink =
                inside.iter().map(|span| span.bounds.area()).sum::<f64>() / region.bounds.area();
            let is_page = page.share_in(region.bounds) > MAX_FIGURE_AREA;
            is_page || ink > MAX_FIGURE_INK || prose > 0.6 && inside.len() > 1
        }
    }
}

/// Whether most of a line is words, as little of a formula is.
fn has_sentence(line: &str) -> bool {
    let is_word = |word: &&str| word.len() > 3 && word.chars().all(char::is_alphabetic);
    let words = line.split([' ', ',', '.', '，', '。']).filter(is_word);
    let letters = words.map(|word| word.chars().count()).sum::<usize>();
    script::width_in_ems(line) > 6.0 && 2 * letters > line.chars().count()
}
