//! Decoding, resizing and drawing.

use sampan_pipelines::{Header, Image};

use crate::support::*;

#[test]
fn files_decode_as_in_opencv() {
    let exact = [
        "colour.png",
        "colour.bmp",
        "colour.tiff",
        "colour.webp",
        "grey.png",
        "palette.png",
        "fax.tiff",
    ];
    // JPEG leaves its rounding, and how colour is enlarged, to the decoder.
    let lossy = ["colour.jpg", "progressive.jpg", "cmyk.jpg", "grey.jpg"].map(String::from);
    let lossy = lossy.into_iter().chain((2..=8).map(|turn| format!("exif{turn}.jpg")));
    let cases = exact.into_iter().map(|name| (name.into(), 0.0)).chain([("deep.png".into(), 1.0)]);
    for (name, tolerance) in cases.chain(lossy.map(|name| (name, 3.0))) {
        let (header, image) = (Header::read(&file(&name)).unwrap(), picture(&name));
        assert_eq!((header.width, header.height), (image.width(), image.height()), "{name}");
        assert_recorded(&levels(&image, 3, ""), &format!("decode/{name}"), tolerance);
    }
}

#[test]
fn resizing_agrees_with_opencv() {
    let image = picture("noise.png");
    for (method, tolerance) in [("nearest", 0.0), ("linear", 0.0), ("cubic", 1.0), ("area", 1.0)] {
        for (height, width) in [(13, 17), (15, 21), (10, 14), (37, 53), (11, 60), (1, 1)] {
            let steps = format!("size = [{height}, {width}]\ninterpolation = '{method}'");
            let name = format!("resize/{method}/{height}x{width}");
            assert_recorded(&levels(&image, 3, &steps), &name, tolerance);
        }
    }
}

#[test]
fn grey_agrees_with_opencv() {
    assert_recorded(&levels(&picture("noise.png"), 1, ""), "grey", 0.0);
}

#[test]
fn what_is_transparent_lies_over_white() {
    let pixels = vec![0, 0, 0, 0, 0, 100, 200, 255, 0, 100, 255, 51];
    let image = Image::decode(&png(image::RgbaImage::from_raw(3, 1, pixels).unwrap())).unwrap();
    let expected = [255., 255., 255., 0., 100., 200., 204., 224., 255.];
    assert_eq!(levels(&image, 3, ""), floats(&[1, 1, 3, 3], &expected));
}

#[test]
fn transparency_never_leaves_an_image_blank() {
    for (pixels, expected) in
        [([255, 0, 255, 51, 255, 255], [0., 51., 255.]), ([10, 0, 20, 0, 30, 0], [10., 20., 30.])]
    {
        let file = png(image::GrayAlphaImage::from_raw(3, 1, pixels.into()).unwrap());
        assert_eq!(levels(&Image::decode(&file).unwrap(), 1, ""), floats(&[1, 1, 3, 1], &expected));
    }
}

#[test]
fn a_kind_of_tiff_that_is_not_read_comes_with_advice() {
    let mut tiff = std::io::Cursor::new(Vec::new());
    let mut encoder = tiff::encoder::TiffEncoder::new(&mut tiff).unwrap();
    encoder.write_image::<tiff::encoder::colortype::Gray64Float>(1, 1, &[0.5]).unwrap();
    assert_refused(Image::decode(tiff.get_ref()), "save it as PNG");
}

#[test]
fn other_files_are_refused_by_name() {
    let cases: [(&[u8], _); _] = [
        (b"%PDF-1.7\n", "one image is expected here, and not a PDF"),
        (b"\0\0\0\x20ftypavif", "AVIF files are not supported"),
        (b"\0\0\0\x18ftypheic", "HEIC files are not supported"),
        (b"<html>", "not an image"),
        (b"BMW is not a bitmap, though it begins as one", "send a JPEG, PNG, TIFF"),
        (b"", "empty"),
        (&file("pages.tiff"), "several pages"),
        (&png(image::GrayImage::new(70_000, 1)), "a side may have 65535"),
    ];
    for (file, cause) in cases {
        assert_refused(Header::read(file), cause);
        assert_refused(Image::decode(file), cause);
    }
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    for name in [
        "colour.jpg",
        "progressive.jpg",
        "exif6.jpg",
        "colour.png",
        "colour.bmp",
        "colour.tiff",
        "colour.webp",
    ] {
        let whole = file(name);
        // The last bytes of some formats hold no pixels.
        for length in 0..whole.len() - 24 {
            assert!(Image::decode(&whole[..length]).is_err(), "{length} bytes of {name}");
        }
    }
}

#[test]
fn a_header_tells_of_a_huge_image_without_decoding_it() {
    let mut jpeg = file("colour.jpg");
    let frame = jpeg.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    jpeg[frame + 5..][..4].copy_from_slice(&[0xea, 0x60, 0xc3, 0x50]);
    let header = Header::read(&jpeg).unwrap();
    assert_eq!((header.width, header.height, header.pixels()), (50_000, 60_000, 3_000_000_000));
    assert!(header.decoding_bytes() >= 9_000_000_000);
}

#[test]
fn an_outline_stays_in_the_image_and_survives_encoding() {
    let mut image = Image::decode(&blank(12, 12)).unwrap();
    image.outline(&[[3, 3], [i32::MAX, 3], [i32::MAX, 8], [3, 8]], usize::MAX);
    let drawn = levels(&Image::decode(&image.to_png().unwrap()).unwrap(), 1, "");
    let inked: String = drawn
        .as_slice::<f32>()
        .unwrap()
        .iter()
        .map(|&it| if it > 0.0 { '#' } else { '.' })
        .collect();
    let (clear, across, sides) = ("............", "..##########", "..##......##");
    let rows = [clear, clear, across, across, sides, sides, sides, across, across];
    assert_eq!(inked, rows.concat() + &clear.repeat(3));
    assert_eq!(Header::read(&image.to_jpeg().unwrap()).unwrap().pixels(), 144);
}
