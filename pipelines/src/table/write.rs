//! A table as HTML, and as plain text.

use std::ops::Range;

use super::{Cell, Table};
use crate::markdown::escape_html;

impl Table {
    /// `<table>...</table>`, on one line. The cells' text stays text, in HTML and within Markdown.
    pub fn to_html(&self) -> String {
        let mut html = String::from("<table>");
        let sections = [("thead", 0..self.header_rows), ("tbody", self.header_rows..self.rows)];
        for (name, rows) in sections.into_iter().filter(|(_, rows)| !rows.is_empty()) {
            html += &format!("<{name}>");
            for row in rows {
                html += "<tr>";
                self.row(row).iter().for_each(|cell| write_cell(cell, &mut html));
                html += "</tr>";
            }
            html += &format!("</{name}>");
        }
        html + "</table>"
    }

    /// A line for each row, with a tab between columns. A span's text is in its first place.
    pub fn to_text(&self) -> String {
        let line = |row: usize| {
            let mut fields = vec![""; self.columns];
            self.row(row).iter().for_each(|cell| fields[cell.columns.start] = &cell.text);
            fields.join("\t")
        };
        Vec::from_iter((0..self.rows).map(line)).join("\n")
    }

    /// The cells that start in a row.
    fn row(&self, row: usize) -> &[Cell] {
        let first_of = |row: usize| self.cells.partition_point(|cell| cell.rows.start < row);
        &self.cells[first_of(row)..first_of(row + 1)]
    }
}

fn write_cell(cell: &Cell, html: &mut String) {
    let attribute = |name: &str, span: &Range<usize>| match span.len() {
        1 => String::new(),
        count => format!(" {name}=\"{count}\""),
    };
    *html +=
        &format!("<td{}{}>", attribute("colspan", &cell.columns), attribute("rowspan", &cell.rows));
    *html += &escape_html(&cell.text);
    *html += "</td>";
}
