//! Pages from pictures.

use std::io;

use hayro_syntax::Pdf;
use hayro_syntax::object::{Array, Name, Object, Stream};
use jpeg_encoder::{ColorType, Encoder};
use sampan_pdf::{Error, Picture, ScanWriter};

use crate::support::{apply, assert_near, line, open, shown, text};

fn write(picture: &Picture, size: [f32; 2]) -> Pdf {
    let mut writer = ScanWriter::new(Vec::new()).unwrap();
    writer
        .add_page(picture, size, &[line([10.0, 20.0, 50.0, 30.0], &[("word", [0.0, 1.0])])])
        .unwrap();
    open(writer.finish().unwrap())
}

fn image(pdf: &Pdf) -> Stream<'_> {
    let images = &pdf.pages()[0].resources().x_objects;
    images.get(images.keys().next().unwrap()).unwrap()
}

/// A JPEG file of 8 x 4 pixels, with an application segment if `segment` has any bytes.
fn jpeg(color: ColorType, channels: usize, (marker, segment): (u8, &[u8])) -> Vec<u8> {
    let mut file = Vec::new();
    let mut encoder = Encoder::new(&mut file, 90);
    if !segment.is_empty() {
        encoder.add_app_segment(marker, segment.to_vec()).unwrap();
    }
    encoder.encode(&vec![100; 32 * channels], 8, 4, color).unwrap();
    file
}

#[test]
fn pixels_are_stored_exactly_in_the_fewest_bits() {
    let colour = Vec::from_iter((0..10 * 3 * 3).map(|at: u32| (at * at * 7) as u8));
    let grey = &colour[..30];
    let bilevel = [[255, 0, 0, 0, 0, 0, 0, 255, 0, 255], [0; 10], [255; 10]].concat();
    let widen = |samples: &[u8]| Vec::from_iter(samples.iter().flat_map(|&sample| [sample; 3]));
    let cases = [
        (colour.clone(), "DeviceRGB", 8, &colour[..]),
        (widen(grey), "DeviceGray", 8, grey),
        (widen(&bilevel), "DeviceGray", 1, &[0x81, 0x40, 0, 0, 0xff, 0xc0]),
    ];
    for (pixels, space, bits, samples) in cases {
        let pdf = write(&Picture::rgb(10, 3, &pixels).unwrap(), [100.0, 30.0]);
        let image = image(&pdf);
        assert_eq!(image.dict().get::<Name>("ColorSpace").unwrap().as_str(), space);
        assert_eq!(image.dict().get("BitsPerComponent"), Some(bits));
        assert_eq!(image.decoded().unwrap(), samples);
    }
}

#[test]
fn a_jpeg_file_is_embedded_untouched() {
    let cases = [
        (ColorType::Luma, 1, "DeviceGray"),
        (ColorType::Rgb, 3, "DeviceRGB"),
        (ColorType::Cmyk, 4, "DeviceCMYK"),
        (ColorType::CmykAsYcck, 4, "DeviceCMYK"),
    ];
    for (color, channels, space) in cases {
        let file = jpeg(color, channels, (1, &[]));
        let pdf = write(&Picture::jpeg(&file).unwrap(), [80.0, 40.0]);
        let image = image(&pdf);
        assert_eq!(image.raw_data(), file);
        assert_eq!((image.dict().get("Width"), image.dict().get("Height")), (Some(8), Some(4)));
        assert_eq!(image.dict().get::<Name>("ColorSpace").unwrap().as_str(), space);
        assert_eq!(image.dict().get("Decode"), (channels == 4).then_some([1, 0, 1, 0, 1, 0, 1, 0]));
    }
}

#[test]
fn a_colour_profile_is_kept_if_it_fits_the_channels() {
    let profile = [&[0; 16][..], b"RGB ", &[0; 108]].concat();
    let segment = [b"ICC_PROFILE\0\x01\x01", &profile[..]].concat();
    for (color, channels) in [(ColorType::Rgb, 3), (ColorType::Luma, 1)] {
        let pdf =
            write(&Picture::jpeg(&jpeg(color, channels, (2, &segment))).unwrap(), [80.0, 40.0]);
        let space = image(&pdf).dict().get::<Array>("ColorSpace");
        let kept = space
            .map(|space| space.filter_iter::<Stream>().next().unwrap().decoded().unwrap().to_vec());
        assert_eq!(kept.as_ref(), (channels == 3).then_some(&profile));
    }
}

#[test]
fn exif_orientation_turns_the_picture_and_not_the_text() {
    let [top_left, top_right, bottom_right, bottom_left] =
        [[0.0, 40.0], [80.0, 40.0], [80.0, 0.0], [0.0, 0.0]];
    // Where EXIF puts the start and the end of the first stored row, from orientation 1 on.
    let first_rows = [
        [top_left, top_right],
        [top_right, top_left],
        [bottom_right, bottom_left],
        [bottom_left, bottom_right],
        [top_left, bottom_left],
        [top_right, bottom_right],
        [bottom_right, top_right],
        [bottom_left, top_left],
    ];
    for ([start, end], orientation) in first_rows.into_iter().zip(1..) {
        let exif = [
            &b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0"[..],
            &[orientation],
            &[0; 6],
        ]
        .concat();
        let pdf =
            write(&Picture::jpeg(&jpeg(ColorType::Rgb, 3, (1, &exif))).unwrap(), [80.0, 40.0]);
        let mut instructions = pdf.pages()[0].operations();
        instructions.next();
        let matrix = Vec::from_iter(
            instructions.next().unwrap().operands().cloned().filter_map(Object::into_f32),
        );
        let opposite = |[x, y]: [f32; 2]| [80.0 - x, 40.0 - y];
        let corners =
            [[0.0, 1.0], [1.0, 1.0], [1.0, 0.0], [0.0, 0.0]].map(|corner| apply(&matrix, corner));
        assert_near(corners, [start, end, opposite(start), opposite(end)]);
        assert_near(
            shown(&pdf.pages()[0])[0].corners,
            [[10.0, 20.0], [50.0, 20.0], [50.0, 10.0], [10.0, 10.0]],
        );
    }
}

#[test]
fn a_huge_page_has_larger_units() {
    let pdf = write(&Picture::rgb(1, 1, &[0; 3]).unwrap(), [100.0, 20_000.0]);
    let page = &pdf.pages()[0];
    assert_eq!((page.raw().get("UserUnit"), page.render_dimensions()), (Some(2), (50.0, 10_000.0)));
    assert_near(
        shown(page)[0].corners,
        [[5.0, 9990.0], [25.0, 9990.0], [25.0, 9985.0], [5.0, 9985.0]],
    );
}

#[test]
fn pages_keep_their_order_and_a_refused_one_leaves_no_trace() {
    let (mut writer, picture) =
        (ScanWriter::new(Vec::new()).unwrap(), Picture::rgb(1, 1, &[0; 3]).unwrap());
    for (word, bad_side) in [("one", 0.0), ("two", f32::NAN), ("three", f32::INFINITY)] {
        let lines = [line([0.0, 0.0, 9.0, 9.0], &[(word, [0.0, 1.0])])];
        writer.add_page(&picture, [9.0, 9.0], &lines).unwrap();
        assert!(matches!(
            writer.add_page(&picture, [9.0, bad_side], &lines),
            Err(Error::Invalid(_))
        ));
    }
    let pdf = open(writer.finish().unwrap());
    assert_eq!(Vec::from_iter(pdf.pages().iter().map(text)), ["one", "two", "three"]);
}

#[test]
fn bad_pictures_and_empty_files_are_refused() {
    let file = jpeg(ColorType::Luma, 1, (1, &[]));
    let frame = file.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    let with_frame = |marker, bits| {
        let mut file = file.clone();
        (file[frame + 1], file[frame + 4]) = (marker, bits);
        file
    };
    // Not a JPEG, cut short, of 12 bits, lossless, and arithmetic.
    for file in [
        b"GIF89a".to_vec(),
        file[..frame].to_vec(),
        with_frame(0xc1, 12),
        with_frame(0xc3, 8),
        with_frame(0xc9, 8),
    ] {
        assert!(matches!(Picture::jpeg(&file), Err(Error::Invalid(_))));
    }
    for (width, height, length) in [(0, 0, 0), (2, 2, 11), (2, 2, 13), (usize::MAX, 2, 6)] {
        assert!(matches!(Picture::rgb(width, height, &vec![0; length]), Err(Error::Invalid(_))));
    }
    assert!(matches!(ScanWriter::new(io::sink()).unwrap().finish(), Err(Error::Invalid(_))));
}

#[test]
fn a_page_is_written_at_once_and_a_full_output_is_an_error() {
    let mut room = [0; 100];
    let mut writer = ScanWriter::new(&mut room[..]).unwrap();
    let result = writer.add_page(&Picture::rgb(1, 1, &[0; 3]).unwrap(), [9.0, 9.0], &[]);
    assert!(matches!(result, Err(Error::System { .. })));
}
