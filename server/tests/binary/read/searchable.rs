//! Searchable PDFs, from pictures and from PDFs.

use std::fs;
use std::io::{Cursor, Read};

use flate2::read::ZlibDecoder;
use image::{ImageFormat, Rgb, RgbImage};

use super::{bars, typed};
use crate::support::pdf::{Page, pdf};
use crate::support::pictures::page;
use crate::support::*;

fn searchable(desk: &Desk, line: &str) -> Vec<u8> {
    let done = desk.reader(&format!("{line} --format=pdf")).output().unwrap();
    assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    done.stdout
}

fn places(file: &[u8], part: &[u8]) -> Vec<usize> {
    (0..file.len()).filter(|&at| file[at..].starts_with(part)).collect()
}

/// Where each invisible word's baseline begins, in points from the top left corner of its page.
fn words(file: &[u8]) -> Vec<[f32; 2]> {
    let mut words = Vec::new();
    for at in places(file, b"stream\n") {
        let mut content = String::new();
        let _ = ZlibDecoder::new(&file[at + 7..]).read_to_string(&mut content);
        for matrix in content.lines().filter_map(|line| line.strip_suffix(" Tm")) {
            let numbers = Vec::from_iter(matrix.split(' ').map(|it| it.parse().unwrap()));
            words.push([numbers[4], numbers[5]]);
        }
    }
    words
}

/// That the one word of `file` begins at the lower left corner of the first line of [`bars`]. The
/// detector's box is larger than the bars by up to their height.
#[track_caller]
fn assert_on_bars(file: &[u8], points_per_pixel: f32) {
    let [word] = words(file)[..] else { panic!("{:?}", words(file)) };
    let [x, y] = word.map(|at| at / points_per_pixel);
    assert!((20.0..=45.0).contains(&x) && (45.0..=70.0).contains(&y), "{x}, {y}");
}

#[test]
fn a_picture_becomes_a_page_and_a_jpeg_stays_as_it_is() {
    let (desk, mut jpeg) = (Desk::new(), Cursor::new(Vec::new()));
    bars(&["rgb"]).write_to(&mut jpeg, ImageFormat::Jpeg).unwrap();
    desk.put("a.jpg", jpeg.get_ref());
    desk.put("b.png", page(&["rgb"]));
    for name in ["a.jpg", "b.png"] {
        let file = searchable(&desk, name);
        assert_on_bars(&file, 0.75);
        assert_eq!(places(&file, jpeg.get_ref()).len(), usize::from(name == "a.jpg"));
        desk.put("copy.pdf", file);
        assert_eq!(desk.read(0, "copy.pdf").0, "rgb\n");
    }
    assert_mentions(&desk.read(1, "a.jpg b.png --format=pdf").1, &["2 PDFs", "--output"]);
}

#[test]
fn a_pdf_keeps_all_its_pages_and_the_wanted_ones_get_text() {
    let desk = Desk::new();
    // This one takes several of the parts in which a copy is handed over.
    let large = RgbImage::from_fn(1000, 1000, |x, y| Rgb([255 - ((x + y) % 7) as u8; 3]));
    let scan = Page::scan(&bars(&["rgb"]));
    desk.put("a.pdf", pdf(&[typed("Own."), scan.clone(), scan, Page::scan(&large)]));
    desk.read(0, "a.pdf --pages=1-2 --format=pdf --output=out");
    let file = fs::read(desk.path("out/a.pdf.pdf")).unwrap();
    assert_on_bars(&file, 0.5);
    assert_eq!(places(&file, large.as_raw()).len(), 1);
    let (text, _) = desk.read(0, "out/a.pdf.pdf --pages=1-3 --format=text");
    assert_eq!(text, "Own.\n\x0crgb\n\x0crgb\n\x0c");
    assert!(searchable(&desk, "a.pdf --pages=1") == fs::read(desk.path("a.pdf")).unwrap());
}

#[test]
fn a_pages_own_unit_counts() {
    let desk = Desk::new();
    desk.put("a.pdf", pdf(&[Page::scan(&bars(&["rgb"])).with_entries("/UserUnit 2")]));
    assert_on_bars(&searchable(&desk, "a.pdf"), 1.0);
}

#[test]
fn forcing_does_not_double_visible_text() {
    let desk = Desk::new();
    let page = Page::text(&[([72.0, 300.0], 30.0, "HHHH")]).in_colour([0.8, 0.0, 0.0]);
    desk.put("a.pdf", pdf(&[page.with_picture(&bars(&["rgb"]), [0.0, 0.0])]));
    let (text, _) = desk.read(0, "a.pdf --force-ocr --format=text");
    assert!(text.starts_with("rgb\n\nr"), "{text:?}");
    assert_on_bars(&searchable(&desk, "a.pdf --force-ocr"), 0.5);
}
