//! The columns: the model's, with each edge moved into the nearest gutter of the text.

use std::ops::Range;

use super::geometry::{Edges, Interval, cheapest, median};
use super::phrase::Phrase;
use super::structure::{PredictedCell, Structure};

/// The share of a phrase or of a column's usual text, whichever is shorter, that must overlap.
const REACHED: f64 = 0.2;

// The other constants are in line heights.

/// How far beyond the model's boxes a gutter is looked for.
const SEARCH_MARGIN: f64 = 2.0;
/// The distance that an edge moves to cut one word fewer.
const DISTANCE_PER_CUT: f64 = 2.0;
/// A column with no text that is narrower than this was invented.
const MIN_BLANK_WIDTH: f64 = 1.5;
/// The least gutter that shows a column which the model missed.
const MIN_GUTTER: f64 = 0.5;

pub(super) struct Columns {
    pub edges: Edges,
    /// Where each column's text usually starts and ends.
    pub cores: Vec<Interval>,
    /// For each edge of the model's columns, the index of ours.
    predicted: Vec<usize>,
}

impl Columns {
    pub fn new(structure: &Structure, phrases: &[Phrase], extent: Interval, height: f64) -> Self {
        let is_spanning = |it: &&Phrase| it.holder.is_some_and(|cell| cell.columns.len() > 1);
        let single = Vec::from_iter(phrases.iter().filter(|it| !is_spanning(it)));
        let predicted_edges = predicted_edges(structure, &single, extent, height);
        let edges = corrected(&predicted_edges, &single, height);
        let core = |(index, own): (usize, &Vec<&Phrase>)| {
            let column = edges.extent(&(index..index + 1));
            let inside = own.iter().map(|it| it.bounds.x).filter(|&x| lies_in(x, column, height));
            Interval::median(inside)
                .unwrap_or(column.widened(-column.length().min(2.0 * height) / 4.0))
        };
        let cores = by_column(&edges, &single).iter().enumerate().map(core).collect();
        let nearest = |&x: &f64| cheapest(0..edges.0.len(), |&it| (edges.0[it] - x).abs());
        let predicted = predicted_edges.0.iter().filter_map(nearest).collect();
        Self { edges, cores, predicted }
    }

    pub fn count(&self) -> usize {
        self.edges.count()
    }

    /// Whether they are the model's columns, one for one.
    pub fn are_as_predicted(&self) -> bool {
        self.predicted.iter().copied().eq(0..=self.count())
    }

    /// The columns whose usual text `x` reaches, or else the one that holds its centre.
    pub fn reached_by(&self, x: Interval) -> Range<usize> {
        let mut reached =
            (self.edges.index_at(x.start)..=self.edges.index_at(x.end)).filter(|&it| {
                x.overlap(self.cores[it]) > REACHED * x.length().min(self.cores[it].length())
            });
        let first = reached.next().unwrap_or(self.edges.index_at(x.centre()));
        first..reached.next_back().unwrap_or(first) + 1
    }

    /// The columns of one of the model's cells. In a row of the wrong width, only its box can tell.
    pub fn of_cell(&self, cell: &PredictedCell) -> Range<usize> {
        if cell.is_regular {
            return self.predicted[cell.columns.start]..self.predicted[cell.columns.end];
        }
        let Some(x) = cell.bounds.map(|bounds| bounds.x) else { return 0..0 };
        let span = cell.columns.len().max(self.reached_by(x).len()).min(self.count());
        let places = (0..=self.count() - span).map(|start| start..start + span);
        cheapest(places, |it| (self.edges.extent(it).centre() - x.centre()).abs()).unwrap_or(0..0)
    }
}

/// The edges of the model's columns, each in the nearest gutter.
fn predicted_edges(
    structure: &Structure,
    phrases: &[&Phrase],
    extent: Interval,
    height: f64,
) -> Edges {
    let coverage = coverage(phrases, extent);
    let mut edges = vec![extent.start];
    for index in 1..structure.columns {
        let last = edges[index - 1];
        let edge =
            predicted_gutter(structure, index).map(|it| snap(it, phrases, &coverage, height));
        edges.push(Interval::new(last, extent.end).nearest_to(edge.unwrap_or(last)));
    }
    edges.push(extent.end);
    Edges(edges)
}

/// Adds the columns that the model missed, and removes those that it invented.
fn corrected(predicted: &Edges, phrases: &[&Phrase], height: f64) -> Edges {
    let texts = by_column(predicted, phrases);
    let mut is_blank = vec![true; predicted.count()];
    for word in phrases.iter().flat_map(|it| it.ink()) {
        is_blank[predicted.index_at(word.centre())] = false;
    }
    // A form may have a blank column after each label. One alone among several is not of that kind.
    let is_form = texts.len() < 4 || is_blank.iter().filter(|&&it| it).count() > 1;
    // A sparse top line has headings over several columns, which would hide the gutters.
    let top = cheapest(phrases, |it| it.y());
    let is_on_top = |it: &Phrase| top.is_some_and(|top| it.is_level_with(top));
    let is_top_sparse = 2 * phrases.iter().filter(|it| is_on_top(it)).count() <= texts.len();
    let mut edges = vec![predicted.0[0]];
    for (index, own) in texts.iter().enumerate() {
        let column = predicted.extent(&(index..index + 1));
        if !is_blank[index] || (is_form && column.length() > MIN_BLANK_WIDTH * height) {
            let below = own.iter().copied().filter(|it| !(is_top_sparse && is_on_top(it)));
            edges.extend(missed_edges(below, column, height));
            edges.push(column.end);
        }
    }
    edges.truncate(edges.len().max(2) - 1);
    edges.push(predicted.0[predicted.count()]);
    Edges(edges)
}

/// What lies between the boxes that end at one of the model's edges and those that start there.
fn predicted_gutter(structure: &Structure, edge: usize) -> Option<Interval> {
    let regular = structure.boxes().filter(|(cell, _)| cell.is_regular);
    let before = regular.clone().filter(|(cell, _)| cell.columns.end == edge);
    let after = regular.filter(|(cell, _)| cell.columns.start == edge);
    let end = median(before.map(|(_, bounds)| bounds.x.end));
    let start = median(after.map(|(_, bounds)| bounds.x.start));
    let (end, start) = (end.or(start)?, start.or(end)?);
    Some(Interval::new(end.min(start), end.max(start)))
}

/// Divides `extent` at both ends of each word, and counts the words over each part.
fn coverage(phrases: &[&Phrase], extent: Interval) -> Vec<(Interval, i32)> {
    let ends = phrases.iter().flat_map(|it| it.ink()).flat_map(|x| [(x.start, 1), (x.end, -1)]);
    let mut ends = Vec::from_iter(ends.chain([(extent.start, 0), (extent.end, 0)]));
    ends.sort_by(|one, other| one.0.total_cmp(&other.0));
    let parts = ends.windows(2).scan(0, |count, pair| {
        *count += pair[0].1;
        Some((Interval::new(pair[0].0, pair[1].0), *count))
    });
    parts.filter(|(part, _)| part.length() > 0.0).collect()
}

/// The place near `gutter` that cuts the fewest words, and leaves phrases on their side of it.
fn snap(gutter: Interval, phrases: &[&Phrase], coverage: &[(Interval, i32)], height: f64) -> f64 {
    let (centre, reach) = (gutter.centre(), gutter.widened(SEARCH_MARGIN * height));
    let near = coverage.iter().filter(|(part, _)| part.overlap(reach) >= 0.0);
    let extents = phrases.iter().map(|it| it.bounds.x);
    let movable =
        Vec::from_iter(extents.filter(|x| reach.contains(x.start) && reach.contains(x.end)));
    let place = |&(part, cuts): &(Interval, i32)| {
        let x = part.widened(-part.length().min(2.0 * height) / 4.0).nearest_to(centre);
        let from = gutter.nearest_to(x);
        let way = Interval::new(from.min(x), from.max(x));
        let passed = movable.iter().filter(|it| way.contains(it.start) && way.contains(it.end));
        let faults = f64::from(cuts) + passed.count() as f64;
        (x, way.length() + (x - centre).abs() / 8.0 + faults * DISTANCE_PER_CUT * height)
    };
    cheapest(near.map(place), |&(_, cost)| cost).map_or(centre, |(x, _)| x)
}

fn by_column<'a>(edges: &Edges, phrases: &[&'a Phrase<'a>]) -> Vec<Vec<&'a Phrase<'a>>> {
    let mut columns = vec![Vec::new(); edges.count()];
    phrases.iter().for_each(|&it| columns[edges.index_at(it.bounds.x.centre())].push(it));
    columns
}

fn lies_in(x: Interval, column: Interval, height: f64) -> bool {
    let column = column.widened(height);
    column.contains(x.start) && column.contains(x.end)
}

/// The gutters that run through the whole of a column, with a heading and more text on each side.
/// Without that heading, a currency sign that stands apart from its amounts would be a column.
fn missed_edges<'a>(
    phrases: impl Iterator<Item = &'a Phrase<'a>>,
    column: Interval,
    height: f64,
) -> Vec<f64> {
    let mut inside = Vec::from_iter(phrases.filter(|it| lies_in(it.bounds.x, column, height)));
    inside.sort_by(|one, other| one.bounds.x.start.total_cmp(&other.bounds.x.start));
    let mut stacks = Vec::<(Interval, Vec<&Phrase>)>::new();
    for phrase in inside {
        match stacks.last_mut() {
            Some((x, stack)) if phrase.bounds.x.start - x.end < MIN_GUTTER * height => {
                *x = x.union(phrase.bounds.x);
                stack.push(phrase);
            }
            _ => stacks.push((phrase.bounds.x, vec![phrase])),
        }
    }
    let top = |stack: &[&Phrase]| stack.iter().map(|it| it.y()).fold(f64::INFINITY, f64::min);
    let heading = stacks.iter().map(|(_, stack)| top(stack)).fold(f64::INFINITY, f64::min);
    stacks.retain(|(_, stack)| stack.len() > 1 && top(stack) < heading + height);
    stacks.windows(2).map(|pair| pair[0].0.end.midpoint(pair[1].0.start)).collect()
}
