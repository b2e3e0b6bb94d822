//! Reading order, by a recursive XY-cut that keeps paragraphs and columns whole.

mod columns;
mod rows;
mod sections;
mod stacks;

use std::ops::Range;

use self::columns::Group;
pub(super) use self::rows::by_rows;
use self::sections::sections;
use super::spans::Span;
use crate::image::bounds::Bounds;

/// No real page nests its cuts this deep. What is left then is read row by row.
const MAX_DEPTH: usize = 256;

/// Something to read, by its index among the spans or among the figures and tables.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Entry {
    Span(usize),
    Object(usize),
}

/// Every span and every object, in reading order. `em` is the font size of the page's body.
pub(super) fn order(spans: &[Span], objects: &[Bounds], em: f64) -> Vec<Entry> {
    let stacks = stacks::stacks(spans, objects, em);
    let mut cutter = Cutter { em, order: Vec::new() };
    if !stacks.is_empty() {
        cutter.cut(&Group::new(stacks.iter().collect()), 0);
    }
    cutter.order
}

/// The shares of the spans' length that are in full columns, and that look like running text.
pub(super) fn prose_shares(spans: &[Span], em: f64) -> [f64; 2] {
    let stacks = stacks::stacks(spans, &[], em);
    let total = stacks.iter().map(|stack| stack.length).sum::<f64>().max(f64::MIN_POSITIVE);
    let solid = stacks.iter().filter(|stack| stack.is_solid).map(|stack| stack.length);
    [solid.sum::<f64>() / total, stacks.iter().map(|stack| stack.prose_length).sum::<f64>() / total]
}

struct Cutter {
    em: f64,
    order: Vec<Entry>,
}

impl Cutter {
    fn cut(&mut self, group: &Group, depth: usize) {
        match (depth < MAX_DEPTH).then(|| self.parts(group)).flatten() {
            Some(parts) => parts.iter().for_each(|part| self.cut(part, depth + 1)),
            None => {
                let entries = group.stacks.iter().flat_map(|stack| &stack.entries);
                self.order.extend(by_rows(entries.copied().collect()));
            }
        }
    }

    /// Two or more parts in reading order, or `None` for a group that is read row by row.
    fn parts<'a>(&self, group: &Group<'a>) -> Option<Vec<Group<'a>>> {
        let bands = group.bands();
        let sections = sections(&bands, self.em);
        if sections.len() > 1 {
            return Some(sections.into_iter().map(|range| Group::join(&bands[range])).collect());
        }
        let mut gutters = group.gutters();
        if gutters.is_empty() && bands.len() > 1 {
            return Some(bands);
        }
        if gutters.is_empty() {
            gutters = group.gaps_beside_solids(self.em);
        }
        if !gutters.is_empty() {
            return Some(self.keep_articles_whole(group.columns(&gutters)));
        }
        let is_tangled = group.stacks.len() > 1 && group.is_solid() && group.strips().len() == 1;
        is_tangled.then(|| peel(group))
    }

    /// Joins neighbouring columns that break off at one height, as articles that are stacked beside
    /// a longer one do.
    fn keep_articles_whole<'a>(&self, columns: Vec<Group<'a>>) -> Vec<Group<'a>> {
        let break_together = |left: &Group, right: &Group| {
            let bands = Group::join(&[left.clone(), right.clone()]).bands();
            let has_both = |section: &Range<usize>| {
                let section = Group::join(&bands[section.clone()]);
                section.is_solid()
                    && section.bounds.left < left.bounds.right
                    && right.bounds.left < section.bounds.right
            };
            let has_gap = bands
                .windows(2)
                .any(|pair| pair[1].bounds.top - pair[0].bounds.bottom > 1.5 * self.em);
            has_gap && sections(&bands, self.em).into_iter().filter(has_both).count() > 1
        };
        let joined = Vec::from_iter(columns.chunk_by(break_together).map(Group::join));
        if joined.len() > 1 { joined } else { columns }
    }
}

/// Takes the first stack from a group that no straight cut divides, such as columns that flow
/// around a picture: the leftmost one that has none above it.
fn peel<'a>(group: &Group<'a>) -> Vec<Group<'a>> {
    let mut rest = group.stacks.clone();
    rest.sort_by(|one, other| one.bounds.top.total_cmp(&other.bounds.top));
    // Each step goes to a stack that is wholly further left, unless one passed over covers it.
    let (mut first, mut passed_left) = (0, rest[0].bounds.left);
    for (at, stack) in rest.iter().enumerate().skip(1) {
        if stack.bounds.right < passed_left {
            first = at;
        }
        passed_left = passed_left.min(stack.bounds.left);
    }
    vec![Group::new(vec![rest.remove(first)]), Group::new(rest)]
}
