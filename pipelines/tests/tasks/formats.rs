//! The formats of images. `tests/formats/page/` holds one page of text as several programs saved
//! it, and `tests/formats/make.py` wrote the small variants in `made/`.

use std::fs;
use std::path::Path;

use image::RgbImage;
use sampan_pipelines::{Header, Image};

use crate::support::*;

fn read(name: &str) -> Vec<u8> {
    fs::read(Path::new("tests/formats").join(name)).unwrap()
}

fn variants() -> Vec<(String, Vec<u8>)> {
    let entries = fs::read_dir("tests/formats/made").unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.map(|name| (name.clone(), read(&format!("made/{name}")))).collect()
}

/// By the `image` crate alone.
fn reference(png: &[u8]) -> RgbImage {
    image::load_from_memory(png).unwrap().into()
}

#[track_caller]
fn decoded(name: &str, file: &[u8]) -> RgbImage {
    let image = Image::decode(file).unwrap_or_else(|error| panic!("{name}: {error}"));
    let header = Header::read(file).unwrap();
    assert_eq!((header.width, header.height), (image.width(), image.height()), "{name}");
    reference(&image.to_png().unwrap())
}

#[track_caller]
fn differences(one: &RgbImage, other: &RgbImage) -> Vec<u8> {
    assert_eq!(one.dimensions(), other.dimensions());
    one.iter().zip(other.iter()).map(|(one, &other)| one.abs_diff(other)).collect()
}

#[test]
fn each_variant_holds_its_picture() {
    for (name, file) in variants() {
        let expected = reference(&read(&format!("made/{}.png", name.split('.').next().unwrap())));
        let worst = differences(&decoded(&name, &file), &expected).into_iter().max().unwrap();
        assert!(worst <= if name.contains("lossy") { 12 } else { 0 }, "{name} is off by {worst}");
    }
}

#[test]
fn a_page_is_the_same_in_each_format() {
    let plain = reference(&read("page/plain.png"));
    for (name, mean) in [
        ("a.gif", 0.1),
        ("no-eoi.jpg", 2.0),
        ("ycbcr-jpeg.tif", 2.0),
        // One bit a pixel loses the letters' soft edges.
        ("bilevel-group3.tif", 5.0),
        ("bilevel-tiff_ccitt.tif", 5.0),
        ("g4-fillorder2.tif", 5.0),
        ("packbits-fillorder2.tif", 5.0),
    ] {
        let all = differences(&decoded(name, &read(&format!("page/{name}"))), &plain);
        let found = all.iter().map(|&it| f64::from(it)).sum::<f64>() / all.len() as f64;
        assert!(found < mean, "{name} is off by {found}");
    }
}

#[test]
fn a_jpeg_may_lack_its_end_marker() {
    for name in ["colour.jpg", "grey.jpg", "progressive.jpg", "exif6.jpg"] {
        let whole = file(name);
        assert_eq!(decoded(name, &whole[..whole.len() - 2]), decoded(name, &whole), "{name}");
    }
}

#[test]
fn a_page_that_is_cut_short_is_refused() {
    for name in ["page/no-eoi.jpg", "page/a.gif", "made/rgb.boxed.jp2", "made/rgb.binary.pnm"] {
        let whole = read(name);
        for eighths in 1..8 {
            let part = &whole[..whole.len() * eighths / 8];
            assert!(Image::decode(part).is_err(), "{eighths} eighths of {name}");
        }
    }
}

#[test]
fn no_damage_causes_a_panic() {
    for (_, whole) in variants() {
        // The headers are at one end or the other.
        for at in (0..whole.len()).filter(|&at| at < 200 || at + 150 > whole.len()) {
            let mut file = whole.clone();
            file[at] = [0, 0xff, file[at] ^ 1, file[at] ^ 0x10][(at + whole.len()) % 4];
            if Header::read(&file).is_ok_and(|header| header.pixels() < 10_000) {
                let _ = Image::decode(&file);
            }
        }
    }
}

#[test]
fn pale_text_on_a_clear_ground_stays_visible() {
    for name in ["nearwhite_on_clear.png", "white_on_clear_with_dot.png"] {
        let image = decoded(name, &read(&format!("page/{name}")));
        assert_eq!(image[(0, 0)].0, [0; 3], "{name}");
        assert!(image.pixels().filter(|pixel| pixel.0 >= [250; 3]).count() > 2000, "{name}");
    }
}

#[test]
fn black_and_white_text_together_lie_over_grey() {
    let file = png(image::GrayAlphaImage::from_raw(3, 1, vec![0, 255, 9, 0, 255, 255]).unwrap());
    assert_eq!(*decoded("both", &file), [[0; 3], [128; 3], [255; 3]].concat());
}

#[test]
fn a_turned_photo_needs_little_more_than_its_pixels() {
    let mut jpeg = file("exif6.jpg");
    let frame = jpeg.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    jpeg[frame + 5..][..4].copy_from_slice([6144_u16, 8192].map(u16::to_be_bytes).as_flattened());
    let header = Header::read(&jpeg).unwrap();
    assert_eq!((header.width, header.height), (6144, 8192));
    assert!(header.decoding_bytes() as f64 / (header.pixels() as f64) < 3.2);
}

#[test]
fn a_header_has_the_upright_resolution() {
    for (name, expected) in [
        ("inches.tif", Some([204, 98])),
        ("centimetres.tif", Some([254, 127])),
        ("turned.tif", Some([98, 204])),
        ("unitless.tif", None),
        ("jfif.jpg", Some([300, 150])),
        ("exif-big-endian.jpg", Some([300, 150])),
        ("exif-turned.jpg", Some([150, 300])),
        ("unstated.jpg", None),
        ("metres.png", Some([300, 150])),
        ("unstated.png", None),
    ] {
        let whole = read(&format!("dpi/{name}"));
        assert_eq!(Header::read(&whole).unwrap().dpi, expected, "{name}");
    }
}
