//! Sections: runs of bands that share their columns.
//!
//! Paragraphs of neighbouring columns often end at one height, so a gap across the page ends a
//! section only if the columns end there too.

use std::cmp::Reverse;
use std::ops::Range;

use super::columns::{Group, Gutter};

/// A gap across all columns of more ems than this ends them.
const WIDE_GAP: f64 = 3.5;
/// The least size of a headline, in ems of the body.
const HEADLINE: f64 = 1.3;
/// The rows of cells that show a table to span the columns.
const TABLE_ROWS: usize = 3;

/// Divides `bands` into sections. A band that belongs to no columns is one by itself.
pub(super) fn sections(bands: &[Group], em: f64) -> Vec<Range<usize>> {
    let gutters = bands.iter().map(Group::gutters).enumerate();
    let mut seeds = Vec::from_iter(gutters.filter(|(_, gutters)| !gutters.is_empty()));
    // The band with the most prose beside its gutters has the page's own, and not a formula's.
    seeds.sort_by_cached_key(|(at, gutters)| {
        let columns = bands[*at].columns(gutters);
        Reverse(columns.iter().map(|column| column.prose_length() as u64).min())
    });
    let is_in_table = table_bands(bands, seeds.first().map_or(&[], |(_, gutters)| gutters));
    let mut page = Bands { bands, is_taken: vec![false; bands.len()], is_in_table, em };
    let mut sections = Vec::new();
    for (seed, gutters) in seeds {
        if !page.is_taken[seed] {
            let section = page.grow(seed, gutters);
            page.is_taken[section.clone()].fill(true);
            sections.push(section);
        }
    }
    sections.extend((0..bands.len()).filter(|&at| !page.is_taken[at]).map(|at| at..at + 1));
    sections.sort_by_key(|section| section.start);
    sections
}

struct Bands<'a> {
    bands: &'a [Group<'a>],
    is_taken: Vec<bool>,
    is_in_table: Vec<bool>,
    em: f64,
}

impl Bands<'_> {
    /// The bands around `seed` through which its columns go on.
    fn grow(&self, seed: usize, mut gutters: Vec<Gutter>) -> Range<usize> {
        let is_free =
            |at: usize| at < self.bands.len() && !self.is_taken[at] && !self.is_in_table[at];
        let mut section = seed..seed + 1;
        while let next = section.end
            && is_free(next)
            && self.gap_above(next) < WIDE_GAP * self.em
            && !self.is_headline(next, &gutters)
            && !self.heads_something_wider(next, &gutters)
            && self.keeps_open(next, &mut gutters)
        {
            section.end += 1;
        }
        while let Some(next) = section.start.checked_sub(1)
            && is_free(next)
            && self.gap_above(next + 1) < WIDE_GAP * self.em
            && !self.is_headline(next + 1, &gutters)
            && self.is_in_column(next, &gutters)
            && !self.ends_other_columns(next)
            && self.keeps_open(next, &mut gutters)
        {
            section.start -= 1;
        }
        section
    }

    /// Narrows `gutters` to what the band leaves of them, unless it closes one.
    fn keeps_open(&self, at: usize, gutters: &mut Vec<Gutter>) -> bool {
        let narrowed: Option<_> =
            gutters.iter().map(|gutter| gutter.through(&self.bands[at])).collect();
        narrowed.map(|narrowed| *gutters = narrowed).is_some()
    }

    /// Whether a band above the columns is not a centred title that happens to fit in a middle one.
    fn is_in_column(&self, at: usize, gutters: &[Gutter]) -> bool {
        let band = &self.bands[at];
        let starts_column =
            |gutter: &Gutter| (band.bounds.left - gutter.right).abs() < 2.5 * self.em;
        let is_central = band.bounds.left > gutters[0].left
            && band.bounds.right < gutters[gutters.len() - 1].right;
        !(is_central || band.lines().all(|line| line.height() >= HEADLINE * self.em))
            || band.is_solid()
            || band.strips().len() > 1
            || gutters.iter().any(starts_column)
    }

    /// Whether a band has columns of text that the next band spans.
    fn ends_other_columns(&self, at: usize) -> bool {
        let band = &self.bands[at];
        let is_text = |column: &Group| column.is_solid() && column.prose_length() > 0.0;
        let gutters = band.gutters();
        let columns = band.columns(&gutters);
        let mut own =
            gutters.iter().zip(columns.windows(2)).filter(|(_, pair)| pair.iter().all(is_text));
        own.any(|(gutter, _)| gutter.through(&self.bands[at + 1]).is_none())
    }

    /// Whether a band is a short headline, below which all the columns begin anew.
    fn is_headline(&self, at: usize, gutters: &[Gutter]) -> bool {
        let band = &self.bands[at];
        self.leads(at)
            && band.lines().all(|line| line.height() >= HEADLINE * self.em)
            && band.bounds.left < gutters[0].left
            && crosses(&self.bands[at + 1], gutters)
    }

    /// Whether a band is the heading or the caption of something that spans the columns.
    fn heads_something_wider(&self, at: usize, gutters: &[Gutter]) -> bool {
        self.leads(at)
            && (self.is_in_table[at + 1]
                || gutters.iter().any(|it| it.through(&self.bands[at + 1]).is_none()))
    }

    /// Whether a band is a line or two that stand nearer to what follows than to what went before.
    fn leads(&self, at: usize) -> bool {
        let band = &self.bands[at];
        (1..self.bands.len() - 1).contains(&at)
            && band.stacks.len() == 1
            && band.line_count() <= 2
            && !band.is_solid()
            && self.gap_above(at) > 1.2 * self.gap_above(at + 1)
    }

    fn gap_above(&self, at: usize) -> f64 {
        self.bands[at].bounds.top - self.bands[at - 1].bounds.bottom
    }
}

/// Whether each band is part of a table that spans the columns, and whose gaps meet the gutters.
/// That is a run of bands with no prose, most of which have cells on both sides of a gutter.
fn table_bands(bands: &[Group], gutters: &[Gutter]) -> Vec<bool> {
    let is_row = |band: &Group| {
        let strips = band.strips();
        (!strips.iter().any(Group::is_prose)).then(|| strips.len() > 2 && crosses(band, gutters))
    };
    let mark = |run: &[Option<bool>]| {
        let rows = run.iter().filter(|&&is_row| is_row == Some(true)).count();
        vec![rows >= TABLE_ROWS.min(run.len()).max(2) && 5 * rows >= 2 * run.len(); run.len()]
    };
    let rows = Vec::from_iter(bands.iter().map(is_row));
    rows.chunk_by(|one, next| one.is_some() && next.is_some()).flat_map(mark).collect()
}

fn crosses(band: &Group, gutters: &[Gutter]) -> bool {
    gutters.iter().any(|gutter| band.bounds.left < gutter.left && gutter.right < band.bounds.right)
}
