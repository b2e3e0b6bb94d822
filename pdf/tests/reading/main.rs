//! Reads PDFs that the tests write themselves, through real child processes.

mod areas;
mod bad_files;
mod builder;
mod fonts;
mod processes;
mod text;

use std::time::Duration;

use futures_executor::block_on;
use sampan_pdf::{Contents, Line, Pdf, Reader, Result, anonymous_file};

fn reader() -> Reader {
    Reader {
        program: env!("CARGO_BIN_EXE_sampan-pdf-worker").into(),
        arguments: vec![],
        font_folders: vec![],
        time_limit: Duration::from_secs(120),
        memory_limit: 128 << 20,
    }
}

fn open_with(reader: &Reader, file: &[u8], password: Option<&str>) -> Result<Pdf> {
    block_on(reader.open(anonymous_file(file)?, password))
}

fn open(file: &[u8]) -> Result<Pdf> {
    open_with(&reader(), file, None)
}

/// The contents of the first page.
fn read(file: &[u8]) -> Result<Contents> {
    block_on(open(file)?.contents(0))
}

fn spell(line: &Line) -> String {
    line.words
        .iter()
        .flat_map(|word| [if word.follows_space { " " } else { "" }, &word.text])
        .collect()
}

fn texts(contents: &Contents) -> Vec<String> {
    contents.lines.iter().map(|styled| spell(&styled.line)).collect()
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, message: &str) {
    let error = result.err().expect("it should fail").to_string();
    assert!(error.contains(message), "{error}");
}

#[track_caller]
fn assert_near(actual: &[f32], expected: &[f32]) {
    let is_near = actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < 0.02);
    assert!(is_near && actual.len() == expected.len(), "{actual:?} is not {expected:?}");
}
