//! The order of boxes that are read row by row, as a table's or a form's are.

use crate::image::bounds::Bounds;

/// The farthest that two rows which one cell spans are from each other, in their own thicknesses.
const MAX_SPANNED_PITCH: f64 = 2.6;

/// Groups boxes into rows from the top down, and sorts each from the left.
pub(in crate::layout) fn by_rows<T>(mut boxes: Vec<(T, Bounds)>) -> impl Iterator<Item = T> {
    boxes.sort_by(|one, other| level(&one.1).total_cmp(&level(&other.1)));
    let mut rest = &mut boxes[..];
    while !rest.is_empty() {
        let (row, below) = split_row(rest);
        let (next, further) = split_row(below);
        let spanning = if spans(next, row, split_row(further).0) { next.len() } else { 0 };
        let (row, below) = rest.split_at_mut(row.len() + spanning);
        row.sort_by(|one, other| one.1.left.total_cmp(&other.1.left));
        rest = below;
    }
    boxes.into_iter().map(|(item, _)| item)
}

type Boxes<T> = [(T, Bounds)];

/// The first row, and the boxes below it.
fn split_row<T>(boxes: &Boxes<T>) -> (&Boxes<T>, &Boxes<T>) {
    let Some((_, first)) = boxes.first() else { return (boxes, boxes) };
    let is_level = |(_, bounds): &&(T, Bounds)| {
        level(bounds) - level(first) < 0.65 * thickness(bounds).min(thickness(first))
    };
    boxes.split_at(boxes.iter().take_while(is_level).count().max(1))
}

/// Whether `cells` stand half way between two rows, in columns of their own. A cell that spans rows
/// is read with the first of them.
pub(super) fn spans<T>(cells: &Boxes<T>, above: &Boxes<T>, below: &Boxes<T>) -> bool {
    let ([(_, cell)] | [(_, cell), _], [(_, upper), ..], [(_, lower), _, ..]) =
        (cells, above, below)
    else {
        return false;
    };
    let pitch = level(lower) - level(upper);
    let is_clear = |(_, cell): &(T, Bounds)| {
        above.iter().chain(below).all(|(_, other)| other.overlap_x(*cell) <= 0.0)
    };
    pitch < MAX_SPANNED_PITCH * thickness(upper).min(thickness(lower))
        && (level(cell) - level(upper) - pitch / 2.0).abs() < 0.15 * pitch
        && cells.iter().all(is_clear)
}

/// A tall box counts as a line at its top, so that it belongs to the row that it starts in.
fn thickness(bounds: &Bounds) -> f64 {
    bounds.height().min(2.0 * bounds.width())
}

fn level(bounds: &Bounds) -> f64 {
    bounds.top + thickness(bounds) / 2.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_that_spans_two_rows_is_read_with_the_first() {
        let order = |label_top: f64| {
            let cell = |left: f64, top: f64| Bounds::from([left, top, left + 30.0, top + 10.0]);
            let cells = [(0.0, label_top), (50.0, 0.0), (90.0, 0.0), (50.0, 20.0), (90.0, 20.0)];
            Vec::from_iter(by_rows(
                cells.map(|(x, y)| cell(x, y)).into_iter().enumerate().collect(),
            ))
        };
        assert_eq!(order(10.0), [0, 1, 2, 3, 4]);
        assert_eq!(order(19.0), [1, 2, 0, 3, 4]);
    }
}
