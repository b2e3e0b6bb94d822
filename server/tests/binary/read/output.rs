//! Writing into a folder, and resuming there.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;

use image::{Rgb, RgbImage};

use super::{bars, typed};
use crate::support::pdf::{Page, pdf};
use crate::support::pictures::page;
use crate::support::*;

fn text(desk: &Desk, name: &str) -> String {
    fs::read_to_string(desk.path(name)).unwrap()
}

fn listing(desk: &Desk, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(desk.path(folder)).unwrap();
    let mut names = Vec::from_iter(entries.map(|it| it.unwrap().file_name().display().to_string()));
    names.sort();
    names
}

fn illustrated() -> Page {
    let photo = RgbImage::from_pixel(200, 200, Rgb([250; 3]));
    typed("Above a figure.").with_picture(&photo, [72.0, 400.0])
}

/// A page whose picture claims more pixels than it has.
fn damaged() -> Vec<u8> {
    let mut file = pdf(&[illustrated(), Page::scan(&bars(&["r"]))]);
    let at = file.windows(10).position(|bytes| bytes == b"/Width 320").unwrap();
    file[at..at + 10].copy_from_slice(b"/Width 920");
    file
}

#[test]
fn files_keep_their_paths_and_pictures_lie_beside_their_markdown() {
    let desk = Desk::new();
    desk.put("in/sub/a b.pdf", pdf(&[illustrated()]));
    desk.put("in/a.png", page(&["rg"]));
    assert_eq!(desk.read(0, "in --output=out"), ("".into(), "Read 2 files into out.\n".into()));
    assert_eq!(listing(&desk, "out"), [".sampan", "a.png.md", "sub"]);
    assert_eq!(text(&desk, "out/a.png.md"), "rg\n");
    let [picture] = &listing(&desk, "out/sub/a b.pdf.images")[..] else { panic!() };
    assert_mentions(
        &text(&desk, "out/sub/a b.pdf.md"),
        &[&format!("\"a%20b.pdf.images/{picture}\"")],
    );
    assert!(image::open(desk.path("out/sub/a b.pdf.images").join(picture)).is_ok());
    assert_eq!(desk.read(0, "in/sub").0, "<!-- in/sub/a b.pdf -->\n\nAbove a figure.\n");

    desk.put("in/sub/a b.pdf", pdf(&[typed("No figure.")]));
    desk.read(0, "in --output=out");
    assert_eq!(listing(&desk, "out/sub"), [".sampan", "a b.pdf.md"]);
}

#[test]
#[cfg(target_os = "linux")]
fn names_that_are_not_utf8_stay_apart() {
    let desk = Desk::new();
    fs::create_dir(desk.path("in")).unwrap();
    for name in [b"\xd6.pdf", b"\xd7.pdf"] {
        fs::write(desk.path("in").join(OsStr::from_bytes(name)), pdf(&[illustrated()])).unwrap();
    }
    desk.read(0, "in --output=out");
    assert_eq!(listing(&desk, "out")[..2], ["%D6.pdf.images", "%D7.pdf.images"]);
}

#[test]
fn a_document_is_skipped_only_while_its_output_is_the_one_asked_for() {
    let desk = Desk::new();
    desk.put("a.pdf", pdf(&[typed("One."), typed("Two.")]));
    let after = |flags: &str| {
        let (_, messages) = desk.read(0, &format!("a.pdf --output=out{flags}"));
        (text(&desk, "out/a.pdf.md"), messages.contains("Skipped 1 file"))
    };
    assert_eq!(after(" --pages=1"), ("One.\n".into(), false));
    assert_eq!(after(""), ("One.\n\nTwo.\n".into(), false));
    desk.put("out/a.pdf.md", "Corrected.");
    assert_eq!(after(" --threads=1"), ("Corrected.".into(), true));
    assert_eq!(after(" --overwrite"), ("One.\n\nTwo.\n".into(), false));
    desk.put("a.pdf", pdf(&[typed("New.")]));
    assert_eq!(after(""), ("New.\n".into(), false));
    fs::remove_file(desk.path("out/a.pdf.md")).unwrap();
    assert_eq!(after(""), ("New.\n".into(), false));
    assert!(!after(&format!(" --ocr-cls={}/cls", pictures::COLOURS)).1);
    assert!(!after(&format!(" --ocr-cls={}/cls --force-ocr", pictures::COLOURS)).1);
}

#[test]
fn a_bad_page_leaves_the_old_output_and_no_draft() {
    let desk = Desk::new();
    desk.put("a.pdf", pdf(&[typed("Old.")]));
    desk.read(0, "a.pdf --output=out");
    desk.put("a.pdf", damaged());
    desk.put("b.png", page(&["b"]));
    for _ in 0..2 {
        assert_mentions(&desk.read(1, "a.pdf b.png --output=out").1, &["a.pdf: ", "page 2"]);
        assert_eq!(text(&desk, "out/a.pdf.md"), "Old.\n");
        assert_eq!(listing(&desk, "out"), [".sampan", "a.pdf.md", "b.png.md"]);
        assert_eq!(listing(&desk, "out/.sampan"), ["a.pdf.md.stamp", "b.png.md.stamp"]);
    }
}

#[test]
fn a_run_that_was_killed_is_resumed_and_its_draft_is_replaced() {
    let desk = Desk::new();
    desk.put("a.png", page(&["r"]));
    desk.put("long.pdf", pdf(&vec![typed("Again."); 2000]));
    let line = "a.png long.pdf --output=out --format=text";
    let mut child = desk.reader(line).spawn().unwrap();
    eventually(|| desk.path("out/.sampan/long.pdf.txt.part").exists());
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(listing(&desk, "out"), [".sampan", "a.png.txt"]);

    assert_mentions(&desk.read(0, line).1, &["Read 1 file", "Skipped 1 file"]);
    assert_eq!(text(&desk, "out/long.pdf.txt"), "Again.\n\x0c".repeat(2000));
    assert_eq!(listing(&desk, "out/.sampan"), ["a.png.txt.stamp", "long.pdf.txt.stamp"]);

    let record = File::open(desk.path("out/.sampan/a.png.txt.stamp")).unwrap();
    record.lock().unwrap();
    assert_mentions(
        &desk.read(1, "a.png --output=out --format=text --overwrite").1,
        &["another run"],
    );
}

#[test]
fn outputs_never_become_inputs() {
    let desk = Desk::new();
    desk.put("in/a.pdf", pdf(&[illustrated()]));
    for flags in ["--output=in", "--output=in --format=pdf"] {
        assert_mentions(&desk.read(0, &format!("in {flags}")).1, &["Read 1 file "]);
        assert_mentions(&desk.read(0, &format!("in {flags}")).1, &["Read 0 files", "Skipped 1 "]);
    }
    desk.put("other/a.png", page(&["r"]));
    for expected in ["Read 1 file ", "Read 0 files"] {
        assert_mentions(&desk.read(0, "other --output=other/out --format=pdf").1, &[expected]);
    }
}

#[test]
fn nothing_is_written_over_but_the_commands_own_outputs() {
    let desk = Desk::new();
    for name in ["x/a.png", "y/a.png", "x/a.png.pdf", "z/a", "z/a.images/b.png"] {
        desk.put(name, page(&["r"]));
    }
    for (line, expected) in [
        (
            "x/a.png y/a.png --output=out",
            "x/a.png and y/a.png would both be written to out/a.png.md",
        ),
        ("z --output=out", "would both be written to out/a.images"),
        ("x --output=x --format=pdf --overwrite", "over the input x/a.png.pdf"),
        ("z/a z/a.images/b.png --output=z --overwrite", "over the input z/a.images/b.png"),
    ] {
        assert_mentions(&desk.read(1, line).1, &[expected]);
    }
    assert!(!desk.path("out").exists() && !desk.path("x/.sampan").exists());
    assert_mentions(&desk.read(1, "z/a --output=z --overwrite").1, &["b.png would be lost"]);
    assert_mentions(&desk.read(0, "y y/a.png --output=twice").1, &["Read 1 file "]);

    desk.put("out/a.png.md", "Mine.");
    assert_mentions(&desk.read(1, "y --output=out").1, &["out/a.png.md", "--overwrite"]);
    assert_eq!(text(&desk, "out/a.png.md"), "Mine.");
    desk.read(0, "y --output=out --overwrite");
    assert_eq!(text(&desk, "out/a.png.md"), "r\n");
}
