//! The settings of the child processes that read PDFs, which run this same binary.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sampan_pdf::Reader;

use crate::text::positive_duration;

/// The hidden subcommand of a child.
pub const WORKER: &str = "pdf-worker";

/// The most that a child may allocate. A colour scan of A3 at 600 dpi takes a third of it.
const MAX_MEMORY: u64 = 2 << 30;

#[derive(clap::Args)]
#[command(next_help_heading = "PDF")]
pub struct PdfArgs {
    /// A folder of fonts that PDFs name but do not embed, tried before the system's; repeatable
    #[arg(long, value_name = "FOLDER")]
    pdf_fonts: Vec<PathBuf>,

    /// How long opening a PDF, or drawing one of its pages, may take
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = positive_duration)]
    pdf_timeout: Duration,
}

impl PdfArgs {
    /// The reader for a process that has `memory` in all. A child may take half of it.
    pub fn reader(&self, memory: u64) -> Result<Reader> {
        for folder in &self.pdf_fonts {
            ensure!(folder.is_dir(), "--pdf-fonts {} is not a folder", folder.display());
        }
        // The link still leads to this binary once an upgrade has replaced its file.
        let program = match cfg!(target_os = "linux") {
            true => "/proc/self/exe".into(),
            false => env::current_exe().context("cannot find this program's file")?,
        };
        Ok(Reader {
            program,
            arguments: vec![WORKER.into()],
            font_folders: self.pdf_fonts.clone(),
            time_limit: self.pdf_timeout,
            memory_limit: MAX_MEMORY.min(memory / 2),
        })
    }
}
