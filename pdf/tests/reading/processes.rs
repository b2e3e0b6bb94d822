//! The children: how they start, fail and end.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use futures_executor::block_on;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use sampan_pdf::{Error, Reader};

use crate::builder::{Builder, page, text};
use crate::{assert_fails, open, open_with, reader, texts};

/// A file whose first page draws 2^40 forms, and whose second is plain.
fn endless() -> Vec<u8> {
    let mut file = Builder::new();
    for level in 0..40 {
        let content = format!("/F{} Do ", level + 1).repeat(2);
        let form = file.stream("/Subtype /Form /BBox [0 0 9 9]", content);
        file.resource("XObject", &format!("F{level}"), &form);
    }
    file.page("/F0 Do").page(&text(50.0, 700.0, "next")).finish()
}

/// A reader whose children run a shell script.
fn script(script: &str) -> Reader {
    Reader { program: "/bin/sh".into(), arguments: vec!["-c".into(), script.into()], ..reader() }
}

/// A reader whose children add their process ids to a file.
fn logged(log: &Path) -> Reader {
    script(&format!("echo $$ >> '{}'; exec '{}'", log.display(), reader().program.display()))
}

fn children(log: &Path) -> Vec<PathBuf> {
    fs::read_to_string(log).unwrap().lines().map(|id| Path::new("/proc").join(id)).collect()
}

fn wait_until_reaped(child: &Path) {
    let is_reaped = |_| {
        thread::sleep(Duration::from_millis(10));
        !child.exists()
    };
    assert!((0..6000).any(is_reaped), "{} is still there", child.display());
}

#[test]
fn calls_run_side_by_side() {
    fn shared<T: Send + Sync>(value: T) -> T {
        value
    }
    let mut file = Builder::new();
    for page in 0..4 {
        file.page(&text(50.0, 700.0, &page.to_string()));
    }
    let pdf = shared(open(&file.finish()).unwrap());
    let pages = block_on(try_join_all((0..4).map(|page| shared(pdf.contents(page))))).unwrap();
    assert_eq!(pages.iter().flat_map(texts).collect::<Vec<_>>(), ["0", "1", "2", "3"]);
}

#[test]
fn an_endless_page_meets_the_time_limit_and_the_next_is_read() {
    let reader = Reader { time_limit: Duration::from_secs(3), ..reader() };
    let pdf = open_with(&reader, &endless(), None).unwrap();
    assert_fails(block_on(pdf.contents(0)), "page 1: it takes longer than the limit of 3 s");
    assert_eq!(texts(&block_on(pdf.contents(1)).unwrap()), ["next"]);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it looks in /proc")]
fn dropping_a_call_or_the_file_ends_the_children() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let pdf = open_with(&logged(log.path()), &endless(), None).unwrap();
    assert!(pdf.contents(0).now_or_never().is_none());
    wait_until_reaped(&children(log.path())[0]);

    block_on(pdf.contents(1)).unwrap();
    block_on(pdf.contents(1)).unwrap();
    let [_, second] = &children(log.path())[..] else {
        panic!("an idle child should be used again")
    };
    assert!(second.exists());
    drop(pdf);
    wait_until_reaped(second);
}

#[test]
fn a_child_that_misbehaves_is_not_believed() {
    let file = page("");
    let answer =
        |bytes: &str| open_with(&script(&format!("printf '{bytes}'; exec sleep 100")), &file, None);
    assert_fails(answer(r"\377\377\377\377\377\377\377\377"), "too long");
    // One page, whose sides are not numbers.
    let reply = format!(r"\14\0\0\0\0\0\0\0\0\0\1{}\0{}", r"\377".repeat(8), r"\0".repeat(8));
    assert_fails(answer(&reply), "makes no sense");

    assert_fails(open_with(&script("exit 3"), &file, None), "exit status: 3");
    let missing = Reader { program: "/no/such/program".into(), ..reader() };
    assert!(matches!(open_with(&missing, &file, None), Err(Error::System { .. })));
}
