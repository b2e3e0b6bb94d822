//! A document as one Markdown file, in which a paragraph may run over the end of a page.

use std::fmt::Write;

use anyhow::Result;
use sampan_pipelines::{Instance, Parameters, continue_paragraph};

use super::{Format, PICTURES, Reading, Sink};
use crate::commands::read::sources::Source;
use crate::commands::read::summary::printable;
use crate::pipeline_flags::page_parser;

pub struct Markdown {
    /// If not, each picture gives way to the text in it.
    pub has_pictures: bool,
}

pub struct Page {
    text: String,
    /// The name and the contents of each picture's file.
    pictures: Vec<(String, Vec<u8>)>,
    is_start: bool,
    is_end: bool,
}

impl Format for Markdown {
    type Page = Page;

    const EXTENSION: &str = "md";

    fn pipeline(&self, given: &Instance, parameters: &mut Parameters) -> Result<Instance> {
        parameters.push(PICTURES, if self.has_pictures { "true" } else { "false" });
        page_parser(given)
    }

    /// A link is text, so the bytes of a name that are not UTF-8 are spelt out.
    fn picture_folder(&self, source: &Source) -> Option<String> {
        let mut name = String::new();
        for chunk in source.name.file_name()?.as_encoded_bytes().utf8_chunks() {
            name += chunk.valid();
            chunk.invalid().iter().for_each(|byte| _ = write!(name, "%{byte:02X}"));
        }
        self.has_pictures.then(|| name + ".images")
    }

    /// A comment, which only a `>` could end.
    fn heading(&self, source: &Source) -> Option<String> {
        Some(format!("<!-- {} -->\n\n", printable(source.path.display()).replace('>', "&gt;")))
    }

    fn page(&self, reading: Reading) -> Result<Page> {
        let folder = self.picture_folder(reading.source);
        let sampan_pipelines::Markdown { text, images, is_start, is_end } =
            reading.output.to_markdown(folder.as_deref()).expect("a parsed page has Markdown");
        let picture = |(path, file): (String, &[u8])| {
            (path.rsplit('/').next().unwrap_or_default().to_owned(), file.to_vec())
        };
        Ok(Page { text, pictures: images.into_iter().map(picture).collect(), is_start, is_end })
    }

    fn write(&self, mut pages: impl Iterator<Item = Result<Page>>, sink: Sink) -> Result<()> {
        let Sink { out, draft } = sink;
        // The last line is held back, since its paragraph may go on and lose a hyphen.
        let (mut held, mut is_open) = (String::new(), false);
        let write_page = |page: Result<Page>| {
            let Page { text, pictures, is_start, is_end } = page?;
            if let Some(draft) = draft {
                pictures.iter().try_for_each(|(name, file)| draft.add_picture(name, file))?;
            }
            if text.is_empty() {
                return Ok(());
            }
            match is_open && !is_start {
                true => continue_paragraph(&mut held, &text),
                false => held.extend([if held.is_empty() { "" } else { "\n\n" }, &text]),
            }
            is_open = !is_end;
            let settled = held.drain(..held.rfind('\n').unwrap_or(0));
            out.write_all(settled.as_str().as_bytes())?;
            anyhow::Ok(out.flush()?)
        };
        let outcome = pages.try_for_each(write_page);
        // On standard output, the pages before a bad one stay, and so they must be whole.
        if !held.is_empty() {
            writeln!(out, "{held}")?;
        }
        outcome
    }
}
