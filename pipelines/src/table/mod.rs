//! Tables: a model's [`Structure`] and the lines of text on it become a grid of cells.
//!
//! A model sees the table at a few hundred pixels and writes at most some 500 tokens, so its boxes
//! are rough, and on a long table it loses count or stops. The text's positions are exact. So the
//! model proposes the columns, the rows and the spans, and the text corrects each in turn.

mod baselines;
mod columns;
mod geometry;
mod grid;
mod phrase;
mod rows;
mod skew;
mod structure;
#[cfg(test)]
mod tests;
mod write;

use std::ops::Range;

use self::columns::Columns;
use self::geometry::{Area, Interval, median};
use self::grid::Grid;
use self::phrase::Phrase;
use self::rows::Rows;
use self::skew::Skew;
pub(crate) use self::structure::{Structure, Token};

/// A grid that its cells cover exactly.
pub(crate) struct Table {
    /// In the order of their first rows, and then of their first columns.
    cells: Vec<Cell>,
    rows: usize,
    columns: usize,
    /// How many of the first rows are the header. No cell is partly in it.
    header_rows: usize,
}

struct Cell {
    rows: Range<usize>,
    columns: Range<usize>,
    bounds: Area,
    text: String,
}

/// A line of text, which may cross several cells.
pub(crate) struct TableLine {
    /// Its left, top, right and bottom, in the pixels of the table's image.
    pub bounds: [f64; 4],
    /// In the order in which they are read.
    pub words: Vec<TableWord>,
}

/// A word, or one character of a script that has no spaces.
pub(crate) struct TableWord {
    pub text: String,
    pub left: f64,
    pub right: f64,
    pub follows_space: bool,
}

impl Table {
    /// Puts each word of `lines`, which may come in any order, in exactly one cell.
    pub fn new(mut structure: Structure, lines: &[TableLine]) -> Self {
        let skew = Skew::of(lines.iter().map(|line| line.bounds.into()));
        structure.map_boxes(|bounds| skew.level(bounds));
        let phrases = lines.iter().flat_map(|line| Phrase::all_of(line, skew, &structure));
        let phrases = Vec::from_iter(phrases);
        let boxes = structure.boxes().map(|(_, bounds)| bounds);
        let Some(extent) = boxes.chain(phrases.iter().map(|it| it.bounds)).reduce(Area::union)
        else {
            return Self { cells: Vec::new(), rows: 0, columns: 0, header_rows: 0 };
        };
        let height = median(phrases.iter().map(|it| it.bounds.y.length())).unwrap_or(0.0);

        let columns = Columns::new(&structure, &phrases, extent.x, height);
        let rows = Rows::new(&structure, &phrases, &columns, extent.y, height);
        let mut cells = Grid::new(&structure, &phrases, (&rows, &columns), height).into_cells();
        let mut header_rows = rows.of_predicted(&(0..structure.header_rows)).end;
        for cell in &mut cells {
            cell.bounds = skew.restore(cell.bounds);
            // HTML ends a span where its section ends.
            if cell.rows.start < header_rows {
                header_rows = header_rows.max(cell.rows.end);
            }
        }
        Self { cells, rows: rows.count(), columns: columns.count(), header_rows }
    }

    /// Each cell's left, top, right and bottom, in the order of the HTML.
    pub fn cell_bounds(&self) -> impl Iterator<Item = [f64; 4]> {
        self.cells.iter().map(|cell| cell.bounds.into())
    }
}

impl TableWord {
    fn extent(&self) -> Interval {
        Interval::new(self.left, self.right)
    }
}
