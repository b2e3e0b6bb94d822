//! Pictures, unread areas and renderings.

use futures_executor::block_on;

use crate::builder::{Builder, page};
use crate::{assert_fails, assert_near, open, read};

#[test]
fn a_scan_in_strips_is_one_area() {
    let strip = |n: u32| format!("q 700 0 0 2 -50 {} cm /Strip Do Q ", 100 + 2 * n);
    let content = (0..100).map(strip).collect::<String>() + "q 8 0 0 8 50 700 cm /Icon Do Q";
    let mut file = Builder::new();
    file.image("Strip", [1400, 4], "", &[0; 5600]).image("Icon", [16, 16], "", &[0; 256]);
    let contents = read(&file.page(&content).finish()).unwrap();
    assert_near(
        contents.pictures.as_flattened(),
        &[0.0, 500.0, 600.0, 700.0, 50.0, 92.0, 58.0, 100.0],
    );
    let [unread] = contents.unread[..] else { panic!("{contents:?}") };
    assert_eq!((unread.area, unread.pixels_per_point), (contents.pictures[0], Some(2.0)));
}

#[test]
fn an_image_in_a_pattern_is_unread() {
    let mut file = Builder::new();
    let cell = "/PatternType 1 /PaintType 1 /BBox [0 0 100 100] /XStep 100 /YStep 100";
    let image = format!("BI /W 100 /H 100 /BPC 8 /CS /G ID {} EI", "x".repeat(10_000));
    let pattern = file.stream(cell, format!("100 0 0 100 0 0 cm {image}"));
    file.resource("Pattern", "P", &pattern);
    let contents = read(&file.page("/Pattern cs /P scn 100 100 100 100 re f").finish()).unwrap();
    assert_near(&contents.unread[0].area, &[100.0, 600.0, 200.0, 700.0]);
}

#[test]
fn outlined_letters_are_unread_and_plain_shapes_are_not() {
    // A closed curve of `segments` pieces, about 8 points across.
    let shape = |x: u32, segments: u32| {
        let point = |step: u32| {
            let (sin, cos) = (step as f32 / segments as f32 * std::f32::consts::TAU).sin_cos();
            format!("{:.2} {:.2} ", x as f32 + 4.0 * cos, 400.0 + 4.0 * sin)
        };
        let curves: String = (1..=segments).map(|step| point(step).repeat(3) + "c ").collect();
        format!("{} m {curves} f ", point(0))
    };
    let letters: String =
        [14, 20, 11, 17].iter().zip(0..).map(|(&n, i)| shape(100 + 9 * i, n)).collect();
    assert_eq!(read(&page(&letters)).unwrap().unread.len(), 1);

    let dots: String = (0..9).map(|i| shape(100 + 9 * i, 12)).collect();
    let content =
        format!("q 600 0 0 800 0 0 cm /Tint Do Q 0 0 600 50 re f 0 90 m 600 90 l S {dots}");
    let file = Builder::new().image("Tint", [1, 2], "", &[200, 250]).page(&content).finish();
    assert_eq!(read(&file).unwrap().unread, []);
}

#[test]
fn an_area_is_drawn_on_white_at_the_size_asked_for() {
    let pdf = open(&page("1 0 0 rg 100 650 50 50 re f")).unwrap();
    let pixels = block_on(pdf.render(0, [100.0, 100.0, 200.0, 200.0], [4, 2])).unwrap();
    let (red, white) = ([255, 0, 0], [255; 3]);
    assert_eq!(pixels, [red, red, white, white, white, white, white, white].concat());

    assert_fails(block_on(pdf.render(0, [0.0, 0.0, 0.0, 9.0], [4, 2])), "empty");
    assert_fails(block_on(pdf.render(0, [0.0, 0.0, 9.0, 9.0], [50_000; 2])), "too many");
    assert_fails(block_on(pdf.contents(1)), "cannot read page 2: the PDF ends at page 1");
}

#[test]
fn a_standard_font_is_drawn() {
    let pdf = open(&page("BT /B 100 Tf 100 400 Td (I) Tj ET")).unwrap();
    assert_eq!(block_on(pdf.render(0, [110.0, 350.0, 118.0, 380.0], [1, 1])).unwrap(), [0; 3]);
}
