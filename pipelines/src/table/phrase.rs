//! Phrases, the runs of words that are placed together, and the joining of a cell's phrases.

use super::geometry::{Area, Interval, cheapest};
use super::skew::Skew;
use super::structure::{PredictedCell, Structure};
use super::{TableLine, TableWord};
use crate::layout::script::is_unspaced;

/// The widest gap within a phrase, in line heights. A fixed-width font's space is just under it.
const MAX_GAP: f64 = 0.6;
/// Lines that are further apart than this many line heights are not one wrapped text.
pub(super) const MAX_LEADING: f64 = 1.4;
/// The share of a phrase's width that a box must cover to vouch for it.
const COVERED: f64 = 0.85;

/// Words of one line, with no more than a space between them.
#[derive(Clone, Copy)]
pub(super) struct Phrase<'a> {
    line: &'a TableLine,
    /// The index of the first word in the line.
    first: usize,
    pub words: &'a [TableWord],
    pub bounds: Area,
    /// What levelling has added to the words' own positions.
    shift: f64,
    /// The model's cell whose box holds the phrase's centre.
    pub holder: Option<&'a PredictedCell>,
}

impl<'a> Phrase<'a> {
    /// Divides a line at its wide gaps. `structure` has been levelled.
    pub fn all_of(line: &'a TableLine, skew: Skew, structure: &'a Structure) -> Vec<Self> {
        let y = Area::from(line.bounds).y;
        let is_close = |one: &TableWord, next: &TableWord| {
            -one.extent().overlap(next.extent()) <= MAX_GAP * y.length()
        };
        let mut first = 0;
        let phrase = |words: &'a [TableWord]| {
            let x = extent_of(words);
            // A word has its line's height, so it is levelled as the line is.
            let level = skew.level(line.bounds.into());
            let shift = level.x.start - line.bounds[0];
            let bounds = Area { x: x.shifted(shift), y: level.y };
            let holder = holder_of(bounds, structure);
            first += words.len();
            Self { line, first: first - words.len(), words, bounds, shift, holder }
        };
        line.words.chunk_by(is_close).map(phrase).collect()
    }

    pub fn y(&self) -> f64 {
        self.bounds.y.centre()
    }

    /// Whether the box of its `holder` covers nearly all its width.
    pub fn is_covered(&self) -> bool {
        let (own, holder) = (self.bounds.x, self.holder.and_then(|cell| cell.bounds));
        holder.is_some_and(|holder| holder.x.overlap(own) >= COVERED * own.length())
    }

    pub fn is_level_with(&self, other: &Self) -> bool {
        self.bounds.y.contains(other.y()) && other.bounds.y.contains(self.y())
    }

    /// What its words cover, less the margin that a text detector leaves at both ends of a line.
    pub fn ink(&self) -> impl Iterator<Item = Interval> {
        let Area { x, y } = self.bounds;
        let inner = x.widened(-x.length().min(y.length()) / 4.0);
        self.words.iter().map(move |word| {
            let own = word.extent().shifted(self.shift);
            Interval::new(inner.nearest_to(own.start), inner.nearest_to(own.end))
        })
    }

    /// The gaps between its words.
    pub fn gaps(&self) -> impl Iterator<Item = Interval> {
        self.words.windows(2).map(|pair| {
            let between =
                Interval::new(pair[0].right.min(pair[1].right), pair[0].left.max(pair[1].left));
            between.shifted(self.shift)
        })
    }

    /// Divides it wherever `key`, given a word's centre, changes.
    pub fn divide<K: PartialEq>(&self, key: impl Fn(f64) -> K) -> Vec<(K, Self)> {
        let key_of = |word: &TableWord| key(word.extent().centre() + self.shift);
        let mut first = self.first;
        let part = |words: &'a [TableWord]| {
            let bounds = Area { x: extent_of(words).shifted(self.shift), ..self.bounds };
            first += words.len();
            (key_of(&words[0]), Self { first: first - words.len(), words, bounds, ..*self })
        };
        self.words.chunk_by(|one, next| key_of(one) == key_of(next)).map(part).collect()
    }
}

fn extent_of(words: &[TableWord]) -> Interval {
    words.iter().map(TableWord::extent).fold(words[0].extent(), Interval::union)
}

fn holder_of(Area { x, y }: Area, structure: &Structure) -> Option<&PredictedCell> {
    let holders =
        structure.boxes().filter(|(_, it)| it.x.contains(x.centre()) && it.y.contains(y.centre()));
    let off_centre =
        |own: Interval, cell: Interval| (own.centre() - cell.centre()).abs() / cell.length();
    cheapest(holders, |(_, it)| off_centre(x, it.x) + off_centre(y, it.y)).map(|(cell, _)| cell)
}

/// The text of a cell, on one line.
pub(super) fn join(mut phrases: Vec<Phrase>) -> String {
    phrases.sort_by(|one, other| one.y().total_cmp(&other.y()));
    for level in phrases.chunk_by_mut(Phrase::is_level_with) {
        level.sort_by(|one, other| {
            one.line.bounds[0].total_cmp(&other.line.bounds[0]).then(one.first.cmp(&other.first))
        });
    }
    let mut text = String::new();
    for (index, phrase) in phrases.iter().enumerate() {
        let continues_line = index > 0 && std::ptr::eq(phrases[index - 1].line, phrase.line);
        for (at, word) in phrase.words.iter().enumerate() {
            let starts_line = at == 0 && !continues_line;
            let needs_space = match starts_line {
                true => lines_need_space(&text, &word.text),
                false => word.follows_space,
            };
            if needs_space {
                text.push(' ');
            }
            text.push_str(&word.text);
        }
    }
    let words = text.split(|it: char| it.is_whitespace() || it.is_control());
    Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ")
}

/// Chinese and Japanese wrap without a space, and so does a word at its hyphen.
fn lines_need_space(above: &str, below: &str) -> bool {
    let is_hyphenated = above.strip_suffix('-').is_some_and(|it| it.ends_with(char::is_alphabetic));
    !(is_hyphenated || above.ends_with(is_unspaced) || below.starts_with(is_unspaced))
}
