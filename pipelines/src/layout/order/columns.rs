//! Telling columns of text, which are read one after another, from the columns of a table or a
//! form, which are read across.

use std::ops::Range;

use super::rows::spans;
use super::stacks::Stack;
use crate::image::bounds::Bounds;

/// A part of fewer ems beside a paragraph holds its line numbers or its page references.
const NARROW: f64 = 4.0;

/// Stacks that lie together.
#[derive(Clone)]
pub(super) struct Group<'a> {
    pub stacks: Vec<&'a Stack>,
    pub bounds: Bounds,
}

/// The empty strip between two columns.
#[derive(Clone, Copy)]
pub(super) struct Gutter {
    pub left: f64,
    pub right: f64,
}

impl<'a> Group<'a> {
    /// There must be a stack.
    pub fn new(stacks: Vec<&'a Stack>) -> Self {
        Self { bounds: Bounds::around(stacks.iter().map(|stack| stack.bounds)), stacks }
    }

    pub fn join(groups: &[Self]) -> Self {
        Self::new(groups.iter().flat_map(|group| &group.stacks).copied().collect())
    }

    /// The parts between the gaps that cross the whole group, from the top down. A cell that spans
    /// two rows holds them together.
    pub fn bands(&self) -> Vec<Self> {
        let bands = self.split(|bounds| (bounds.top, bounds.bottom));
        let boxes = |at: usize| Vec::from_iter(bands[at].lines().map(|line| ((), line)));
        let is_spanning = |at: usize| {
            (1..bands.len() - 1).contains(&at) && spans(&boxes(at), &boxes(at - 1), &boxes(at + 1))
        };
        let spanning = Vec::from_iter((0..bands.len()).map(is_spanning));
        let mut rest = &bands[..];
        let join = |run: &[bool]| Self::join(rest.split_off(..run.len()).unwrap_or_default());
        spanning.chunk_by(|&one, &next| one || next).map(join).collect()
    }

    /// The parts between the gaps that run down the whole group, from the left.
    pub fn strips(&self) -> Vec<Self> {
        self.split(|bounds| (bounds.left, bounds.right))
    }

    fn split(&self, extent: fn(Bounds) -> (f64, f64)) -> Vec<Self> {
        let mut stacks = self.stacks.clone();
        stacks.sort_by(|one, other| extent(one.bounds).0.total_cmp(&extent(other.bounds).0));
        let mut parts = Vec::<Self>::new();
        for stack in stacks {
            match parts.last_mut().filter(|part| extent(stack.bounds).0 <= extent(part.bounds).1) {
                Some(part) => {
                    part.stacks.push(stack);
                    part.bounds = part.bounds.union(stack.bounds);
                }
                None => parts.push(Self::new(vec![stack])),
            }
        }
        parts
    }

    pub fn line_count(&self) -> usize {
        self.lines().count()
    }

    pub fn is_solid(&self) -> bool {
        self.stacks.iter().any(|stack| stack.is_solid)
    }

    pub fn is_prose(&self) -> bool {
        let length: f64 = self.stacks.iter().map(|stack| stack.length).sum();
        self.is_solid() || self.prose_length() >= length / 2.0
    }

    pub fn prose_length(&self) -> f64 {
        self.stacks.iter().map(|stack| stack.prose_length).sum()
    }

    /// The gutters between its columns. Cells that are level with the lines of a column are part of
    /// it.
    pub fn gutters(&self) -> Vec<Gutter> {
        let strips = self.strips();
        // Long cells among short ones are still a table.
        if !self.is_solid() && !strips.iter().all(Self::is_prose) {
            return Vec::new();
        }
        let (mut columns, mut start) = (Vec::new(), 0);
        for run in strips.chunk_by(|one, next| !one.is_prose() && !next.is_prose()) {
            let (cells, end) = (Self::join(run), start + run.len());
            let mut beside = strips[..start].last().into_iter().chain(strips.get(end));
            let is_owner = |other: &Self| {
                let is_justified = other.stacks.iter().any(|stack| stack.is_justified);
                cells.is_level_with(other)
                    && !(is_justified && cells.bounds.width() > other.bounds.width() / 3.0)
            };
            if run[0].is_prose() || cells.line_count() > 2 && !beside.any(is_owner) {
                columns.push(start..end);
            }
            start = end;
        }
        let widest = |pair: &[Range<usize>]| {
            let between = strips[pair[0].end - 1..=pair[1].start].windows(2).map(Gutter::between);
            between.max_by(|one, other| one.width().total_cmp(&other.width()))
        };
        columns.windows(2).filter_map(widest).collect()
    }

    /// Whether nearly each of its lines is on a baseline of `other`.
    fn is_level_with(&self, other: &Self) -> bool {
        let mut levels = Vec::from_iter(other.lines().map(Bounds::centre_y));
        levels.sort_by(f64::total_cmp);
        let is_level = |line: &Bounds| {
            let (y, reach) = (line.centre_y(), 0.3 * line.height());
            levels
                .get(levels.partition_point(|&it| it < y - reach))
                .is_some_and(|&it| it < y + reach)
        };
        4 * self.lines().filter(is_level).count() >= 3 * self.line_count()
    }

    pub fn lines(&self) -> impl Iterator<Item = Bounds> {
        self.stacks.iter().flat_map(|stack| &stack.entries).map(|&(_, bounds)| bounds)
    }

    /// The gaps beside its paragraphs and figures, whatever stands on their other side.
    pub fn gaps_beside_solids(&self, em: f64) -> Vec<Gutter> {
        let is_wide = |strip: &Self| strip.bounds.width() > NARROW * em || strip.is_solid();
        let is_gap = |pair: &&[Self]| pair.iter().any(Self::is_solid) && pair.iter().all(is_wide);
        self.strips().windows(2).filter(is_gap).map(Gutter::between).collect()
    }

    /// The parts between `gutters`, which are its own.
    pub fn columns(&self, gutters: &[Gutter]) -> Vec<Self> {
        let mut columns = vec![Vec::new(); gutters.len() + 1];
        for &stack in &self.stacks {
            columns[gutters.partition_point(|it| it.left < stack.bounds.left)].push(stack);
        }
        columns.into_iter().map(Self::new).collect()
    }
}

impl Gutter {
    fn between(pair: &[Group]) -> Self {
        Self { left: pair[0].bounds.right, right: pair[1].bounds.left }
    }

    fn width(self) -> f64 {
        self.right - self.left
    }

    /// The widest part of it that `band` leaves empty, if there is one.
    pub fn through(self, band: &Group) -> Option<Self> {
        let strips = band.strips();
        let lefts = [f64::MIN].into_iter().chain(strips.iter().map(|strip| strip.bounds.right));
        let rights = strips.iter().map(|strip| strip.bounds.left).chain([f64::MAX]);
        let within = |(left, right): (f64, f64)| Self {
            left: left.max(self.left),
            right: right.min(self.right),
        };
        let open = lefts.zip(rights).map(within).filter(|gap| gap.width() > 0.0);
        open.max_by(|one, other| one.width().total_cmp(&other.width()))
    }
}
