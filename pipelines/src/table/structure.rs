//! A table as a model writes it: HTML's tokens, with a box for each cell.

use std::ops::Range;

use super::geometry::{Area, Interval, quantile};

/// The most rows or columns that a token may span. Published dictionaries stop at 20.
const MAX_SPAN: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Token {
    HeadStart,
    /// The end of the head, or either end of the body.
    SectionEnd,
    RowStart,
    RowEnd,
    CellStart,
    ColumnSpan(usize),
    RowSpan(usize),
    /// `>` and `</td>`, which say nothing that the next token does not.
    Closing,
}

/// A model's cells, which do not overlap. Its rows may differ in width.
#[derive(Debug, Clone, Default)]
pub(crate) struct Structure {
    pub(super) cells: Vec<PredictedCell>,
    pub(super) rows: usize,
    pub(super) header_rows: usize,
    /// The width that most rows have.
    pub(super) columns: usize,
}

#[derive(Debug, Clone)]
pub(super) struct PredictedCell {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    /// The box of the cell or only of its text: a model gives either. An empty cell may lack it.
    pub bounds: Option<Area>,
    /// Whether its row has the usual width. If not, `columns` may be shifted.
    pub is_regular: bool,
}

/// A cell that is yet to be given its place.
struct Tag {
    row_span: usize,
    column_span: usize,
    bounds: Area,
}

impl Token {
    /// Reads an entry of a model's dictionary.
    pub fn parse(text: &str) -> Option<Self> {
        let span = |name: &str| {
            let count = text.trim().strip_prefix(name)?.trim_matches('"').parse().ok()?;
            (1..=MAX_SPAN).contains(&count).then_some(count)
        };
        match text.trim() {
            "<thead>" => Some(Self::HeadStart),
            "</thead>" | "<tbody>" | "</tbody>" => Some(Self::SectionEnd),
            "<tr>" => Some(Self::RowStart),
            "</tr>" => Some(Self::RowEnd),
            "<td" | "<td>" | "<td></td>" => Some(Self::CellStart),
            ">" | "</td>" => Some(Self::Closing),
            _ => span("colspan=").map(Self::ColumnSpan).or(span("rowspan=").map(Self::RowSpan)),
        }
    }
}

impl Structure {
    /// Reads any sequence of tokens, each with its box as left, top, right and bottom.
    pub fn new(tokens: impl IntoIterator<Item = (Token, [f64; 4])>) -> Self {
        let (rows, header_rows) = read_rows(tokens);
        let mut structure = Self { rows: rows.len(), header_rows, ..Self::default() };
        // For each column, the first row that no cell has taken.
        let mut free_from = Vec::new();
        let mut widths = Vec::new();
        for (row, tags) in rows.iter().enumerate() {
            // Cells that all span the next row would leave it no room.
            let is_alone = free_from.iter().all(|&it| it <= row);
            let least_span = tags.iter().map(|tag| tag.row_span).min().filter(|_| is_alone);
            let excess = least_span.map_or(0, |span| span - 1);
            let mut column = 0;
            for tag in tags {
                let is_free = |column: &usize| free_from.get(*column).is_none_or(|&it| it <= row);
                let start = (column..).find(is_free).unwrap_or(column);
                column = start + (start..start + tag.column_span).take_while(is_free).count();
                let end = rows.len().min(row + tag.row_span - excess);
                free_from.resize(free_from.len().max(column), 0);
                free_from[start..column].fill(end);
                let has_area = |it: &Area| {
                    [it.x, it.y].iter().all(|side| side.length() > 0.0 && side.length().is_finite())
                };
                structure.cells.push(PredictedCell {
                    rows: row..end,
                    columns: start..column,
                    bounds: Some(tag.bounds).filter(has_area),
                    is_regular: true,
                });
            }
            widths.push(free_from.iter().rposition(|&it| it > row).map_or(0, |last| last + 1));
        }
        let votes = |width: usize| widths.iter().filter(|&&it| it == width).count();
        structure.columns = widths.iter().copied().max_by_key(|&it| (votes(it), it)).unwrap_or(0);
        for cell in &mut structure.cells {
            cell.is_regular = widths[cell.rows.start] == structure.columns;
        }
        structure
    }

    /// Whether the model found no cell, so that the text is better read as paragraphs.
    pub fn is_empty(&self) -> bool {
        self.boxes().next().is_none()
    }

    /// Where the boxes end, on the right and below. A few stray ones do not move it.
    pub fn far_corner(&self) -> Option<[f64; 2]> {
        let right_of = |row: usize| {
            let own = self.boxes().filter(|(cell, _)| cell.rows.contains(&row));
            own.map(|(_, bounds)| bounds.x.end).reduce(f64::max)
        };
        let last_row = self.boxes().map(|(cell, _)| cell.rows.end).max()?;
        let lowest = self.boxes().filter(|(cell, _)| cell.rows.end == last_row);
        let right = quantile((0..self.rows).filter_map(right_of), 0.75)?;
        Some([right, quantile(lowest.map(|(_, bounds)| bounds.y.end), 0.75)?])
    }

    /// Multiplies the boxes by a factor for each axis.
    pub fn scale(&mut self, [across, down]: [f64; 2]) {
        let scaled = |side: Interval, by: f64| Interval::new(side.start * by, side.end * by);
        self.map_boxes(|Area { x, y }| Area { x: scaled(x, across), y: scaled(y, down) });
    }

    pub(super) fn map_boxes(&mut self, change: impl Fn(Area) -> Area) {
        self.cells.iter_mut().for_each(|cell| cell.bounds = cell.bounds.map(&change));
    }

    /// Each row's index with its usual top and bottom, going by those of its boxes that `count`.
    pub(super) fn bands(&self, count: impl Fn(Area) -> bool) -> Vec<(usize, Interval)> {
        let band = |row: &[PredictedCell]| {
            let boxes = row.iter().filter(|cell| cell.rows.len() == 1).filter_map(|it| it.bounds);
            let sides = boxes.filter(|&bounds| count(bounds)).map(|bounds| bounds.y);
            Some((row[0].rows.start, Interval::median(sides)?))
        };
        let rows = self.cells.chunk_by(|one, next| one.rows.start == next.rows.start);
        rows.filter_map(band).collect()
    }

    /// The cells that have a box.
    pub(super) fn boxes(&self) -> impl Iterator<Item = (&PredictedCell, Area)> + Clone {
        self.cells.iter().filter_map(|cell| Some((cell, cell.bounds?)))
    }
}

/// The rows that have cells, and how many of the first are the header. A cell outside a row starts
/// one, and a span that follows no cell is ignored.
fn read_rows(tokens: impl IntoIterator<Item = (Token, [f64; 4])>) -> (Vec<Vec<Tag>>, usize) {
    let (mut rows, mut row) = (Vec::new(), Vec::<Tag>::new());
    let (mut header_rows, mut is_in_head) = (0, false);
    for (token, bounds) in tokens.into_iter().chain([(Token::RowEnd, [0.0; 4])]) {
        match (token, row.last_mut()) {
            (Token::CellStart, _) => {
                row.push(Tag { row_span: 1, column_span: 1, bounds: bounds.into() });
            }
            (Token::ColumnSpan(count), Some(tag)) => tag.column_span = count,
            (Token::RowSpan(count), Some(tag)) => tag.row_span = count,
            (Token::ColumnSpan(_) | Token::RowSpan(_) | Token::Closing, _) | (_, None) => {}
            (_, Some(_)) => rows.push(std::mem::take(&mut row)),
        }
        match token {
            Token::HeadStart => is_in_head = rows.is_empty(),
            Token::SectionEnd if is_in_head => (header_rows, is_in_head) = (rows.len(), false),
            _ => {}
        }
    }
    (rows, header_rows)
}
