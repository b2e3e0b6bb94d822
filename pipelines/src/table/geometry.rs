//! Intervals, boxes, and the dividing lines of one axis of a grid.

use std::ops::Range;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Interval {
    pub start: f64,
    pub end: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Area {
    pub x: Interval,
    pub y: Interval,
}

/// The lines around and between a grid's rows, or its columns, in order. There are at least two.
pub(super) struct Edges(pub Vec<f64>);

impl Interval {
    pub fn new(start: f64, end: f64) -> Self {
        Self { start, end }
    }

    /// From the median of the starts to the median of the ends.
    pub fn median(all: impl Iterator<Item = Self> + Clone) -> Option<Self> {
        Some(Self::new(median(all.clone().map(|it| it.start))?, median(all.map(|it| it.end))?))
    }

    pub fn centre(self) -> f64 {
        self.start.midpoint(self.end)
    }

    pub fn length(self) -> f64 {
        self.end - self.start
    }

    /// The length that both cover. It is negative by the gap between them, if there is one.
    pub fn overlap(self, other: Self) -> f64 {
        self.end.min(other.end) - self.start.max(other.start)
    }

    pub fn union(self, other: Self) -> Self {
        Self::new(self.start.min(other.start), self.end.max(other.end))
    }

    pub fn widened(self, margin: f64) -> Self {
        Self::new(self.start - margin, self.end + margin)
    }

    pub fn shifted(self, by: f64) -> Self {
        Self::new(self.start + by, self.end + by)
    }

    pub fn contains(self, point: f64) -> bool {
        (self.start..=self.end).contains(&point)
    }

    pub fn nearest_to(self, point: f64) -> f64 {
        point.max(self.start).min(self.end)
    }
}

impl Area {
    pub fn union(self, other: Self) -> Self {
        Self { x: self.x.union(other.x), y: self.y.union(other.y) }
    }
}

impl From<[f64; 4]> for Area {
    fn from([left, top, right, bottom]: [f64; 4]) -> Self {
        Self { x: Interval::new(left, right), y: Interval::new(top, bottom) }
    }
}

impl From<Area> for [f64; 4] {
    fn from(Area { x, y }: Area) -> Self {
        [x.start, y.start, x.end, y.end]
    }
}

impl Edges {
    /// The number of rows or columns.
    pub fn count(&self) -> usize {
        self.0.len() - 1
    }

    /// The row or column that holds `point`, or is nearest to it.
    pub fn index_at(&self, point: f64) -> usize {
        self.0[1..self.count()].partition_point(|&edge| edge <= point)
    }

    pub fn extent(&self, range: &Range<usize>) -> Interval {
        Interval::new(self.0[range.start], self.0[range.end])
    }
}

pub(super) fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    quantile(values, 0.5)
}

pub(super) fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    let rank = (values.len().checked_sub(1)? as f64 * share).round() as usize;
    Some(*values.select_nth_unstable_by(rank, f64::total_cmp).1)
}

/// The first of the items whose cost is least.
pub(super) fn cheapest<T>(
    items: impl IntoIterator<Item = T>,
    cost: impl Fn(&T) -> f64,
) -> Option<T> {
    items.into_iter().min_by(|one, other| cost(one).total_cmp(&cost(other)))
}
