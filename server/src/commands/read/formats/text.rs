//! The formats whose pages simply follow each other: plain text and JSON lines.

use anyhow::Result;
use sampan_pipelines::{Instance, Parameters};

use super::{Format, PICTURES, Reading, Sink};
use crate::commands::read::sources::Source;
use crate::commands::read::summary::printable;
use crate::paddlex::{self, FileInfo};
use crate::pipeline_flags::page_parser;

const FORM_FEED: &str = "\x0c";

pub struct Text;

pub struct JsonLines;

impl Format for Text {
    type Page = String;

    const EXTENSION: &str = "txt";

    fn pipeline(&self, given: &Instance, parameters: &mut Parameters) -> Result<Instance> {
        parameters.push(PICTURES, "false");
        page_parser(given)
    }

    /// As `head` has it.
    fn heading(&self, source: &Source) -> Option<String> {
        Some(format!("==> {} <==\n", printable(source.path.display())))
    }

    fn page(&self, reading: Reading) -> Result<String> {
        // A page's own text must neither end the page nor command a terminal.
        let is_control = |character: char| character.is_control() && character != '\t';
        let lines = reading.output.to_lines().into_iter();
        Ok(String::from_iter(lines.map(|line| line.replace(is_control, " ") + "\n")) + FORM_FEED)
    }

    fn write(&self, pages: impl Iterator<Item = Result<String>>, sink: Sink) -> Result<()> {
        write_each(pages, sink)
    }
}

impl Format for JsonLines {
    type Page = String;

    const EXTENSION: &str = "jsonl";

    fn pipeline(&self, given: &Instance, _: &mut Parameters) -> Result<Instance> {
        page_parser(given)
    }

    fn page(&self, reading: Reading) -> Result<String> {
        let Reading { source, document, layout, input, output, .. } = reading;
        let file = FileInfo { kind: document.kind(), page_count: document.page_count() };
        let mut result = paddlex::result(layout, &*output, &input, file);
        result["file"] = source.path.to_string_lossy().into();
        Ok(format!("{result}\n"))
    }

    fn write(&self, pages: impl Iterator<Item = Result<String>>, sink: Sink) -> Result<()> {
        write_each(pages, sink)
    }
}

fn write_each(pages: impl Iterator<Item = Result<String>>, sink: Sink) -> Result<()> {
    for page in pages {
        sink.out.write_all(page?.as_bytes())?;
        sink.out.flush()?;
    }
    Ok(())
}
