//! What a run says on standard error: its progress, and at its end what was done and what failed.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, bail};
use indicatif::{ProgressBar, ProgressStyle};

use super::pages::Page;
use super::sources::Source;

/// The steps of the bar for each file, which its pages share. Only an open file tells its pages.
const STEPS: usize = 1000;

/// A file or a folder that could not be read.
pub struct Failure {
    path: PathBuf,
    cause: String,
}

pub struct Summary {
    bar: ProgressBar,
    /// The documents that are to be read, and those of them that have been written or have failed.
    planned: usize,
    ended: usize,
    written: usize,
    skipped: usize,
    passed_over: usize,
    failures: Vec<Failure>,
}

impl Failure {
    pub fn new(path: &Path, cause: impl Into<Error>) -> Self {
        Self { path: path.into(), cause: format!("{:#}", cause.into()) }
    }
}

impl Summary {
    pub fn new(failures: Vec<Failure>, passed_over: usize) -> Self {
        let bar = ProgressBar::hidden();
        Self { bar, planned: 0, ended: 0, written: 0, skipped: 0, passed_over, failures }
    }

    /// The bar is drawn only if standard error is a terminal.
    pub fn start(&mut self, files: usize, has_bar: bool) -> Result<()> {
        self.planned = files;
        if has_bar {
            let style = ProgressStyle::with_template("{wide_bar} {msg}, {elapsed}")?;
            self.bar = ProgressBar::new((files * STEPS) as u64).with_style(style);
            self.bar.set_message(count(files, "file"));
        }
        Ok(())
    }

    pub fn show<T>(&self, Page { place, count, .. }: &Page<T>) {
        let (file, files, failed) = (self.ended + 1, self.planned, self.failures.len());
        let failed = if failed > 0 { format!(", {failed} failed") } else { String::new() };
        self.bar.set_position((self.ended * STEPS + place * STEPS / count) as u64);
        self.bar.set_message(format!("file {file} of {files}, page {place} of {count}{failed}"));
    }

    pub fn skip(&mut self) {
        self.skipped += 1;
    }

    pub fn fail(&mut self, source: &Source, cause: Error) {
        self.failures.push(Failure::new(&source.path, cause));
    }

    pub fn end_file(&mut self, source: &Source, outcome: Result<()>) {
        self.ended += 1;
        match outcome {
            Ok(()) => self.written += 1,
            Err(cause) => self.fail(source, cause),
        }
    }

    /// Says what went to the `output` folder, and fails with the list of any failures.
    pub fn finish(self, output: Option<&Path>) -> Result<()> {
        self.bar.finish_and_clear();
        let Self { written, skipped, passed_over, failures, .. } = self;
        // `eprintln!` would panic on a closed pipe.
        let say = |line: String| _ = writeln!(io::stderr(), "{}", printable(line));
        if let Some(folder) = output {
            say(format!("Read {} into {}.", count(written, "file"), folder.display()));
        }
        if skipped > 0 {
            let files = count(skipped, "file");
            say(format!("Skipped {files} already done, which --overwrite would read again."));
        }
        if passed_over > 0 {
            say(format!("Passed over {}, neither PDF nor image.", count(passed_over, "file")));
        }
        if failures.is_empty() {
            return Ok(());
        }
        let line = |Failure { path, cause }: &Failure| {
            printable(format_args!("  {}: {cause}", path.display()))
        };
        let list = Vec::from_iter(failures.iter().map(line)).join("\n");
        bail!("{} could not be read:\n{list}", count(failures.len(), "input"))
    }
}

/// Escapes what a terminal would obey in a file's name: control characters and changes of
/// direction.
pub fn printable(text: impl Display) -> String {
    let mut printable = String::new();
    for character in text.to_string().chars() {
        let is_bidi = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match character.is_control() || is_bidi {
            true => printable.extend(character.escape_default()),
            false => printable.push(character),
        }
    }
    printable
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
