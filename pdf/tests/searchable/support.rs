//! Lines to write, and a reader of the text layer that they become.

use std::collections::HashMap;

use hayro_syntax::Pdf;
use hayro_syntax::content::UntypedIter;
use hayro_syntax::object::{Array, Dict, Object, Stream};
use hayro_syntax::page::Page;
use sampan_pdf::{Line, Word};

/// An upright line. A word's text starts with a space if it follows one.
pub fn line([left, top, right, bottom]: [f32; 4], words: &[(&str, [f32; 2])]) -> Line {
    let word = |&(text, span): &(&str, _)| Word {
        text: text.trim_start().into(),
        span,
        follows_space: text.starts_with(' '),
    };
    Line {
        corners: [[left, top], [right, top], [right, bottom], [left, bottom]],
        words: words.iter().map(word).collect(),
    }
}

/// Reads a file, after checking that its cross-reference is right: the reader would repair it.
pub fn open(file: Vec<u8>) -> Pdf {
    let tail = String::from_utf8_lossy(&file[file.len() - 30..]).into_owned();
    let start: usize = tail.lines().nth_back(1).unwrap().parse().unwrap();
    let table = String::from_utf8_lossy(&file[start..]).into_owned();
    assert!(table.starts_with("xref\n0 "));
    for (entry, number) in table.lines().skip(3).take_while(|&line| line != "trailer").zip(1..) {
        let offset: usize = entry.strip_suffix(" 00000 n ").unwrap().parse().unwrap();
        assert!(file[offset..].starts_with(format!("{number} 0 obj").as_bytes()));
    }
    Pdf::new(file).unwrap()
}

/// A string of the text layer, with the corners of its glyphs' box in the page's user space.
pub struct Shown {
    pub text: String,
    pub corners: [[f32; 2]; 4],
}

/// The strings that the page shows in a font with a `ToUnicode` map, all of which must be
/// invisible.
pub fn shown(page: &Page) -> Vec<Shown> {
    let (mut shown, mut font, mut instructions) = (Vec::new(), None, page.operations());
    let mut operands = HashMap::<Vec<u8>, Vec<f32>>::new();
    while let Some(instruction) = instructions.next() {
        let numbers = instruction.operands().filter_map(|operand| operand.clone().into_f32());
        operands.insert(instruction.operator.to_vec(), numbers.collect());
        match (&**instruction.operator, instruction.operands().next(), &font) {
            (b"Tf", Some(Object::Name(name)), _) => {
                font = page.resources().get_font(name).as_ref().and_then(Font::read)
            }
            (b"Tj", Some(Object::String(codes)), Some(font)) => {
                let last = |operator: &str| &operands[operator.as_bytes()];
                assert_eq!(last("Tr"), &[3.0]);
                let text = codes.chunks(2).map(|code| font.characters[code].as_str()).collect();
                let em = last("Tf")[0] / 1000.0;
                let width = (codes.len() / 2) as f32 * font.advance * em * last("Tz")[0] / 100.0;
                let (top, bottom) = (font.ascent * em, font.descent * em);
                let corners = [[0.0, top], [width, top], [width, bottom], [0.0, bottom]];
                let corners = corners.map(|corner| apply(last("cm"), apply(last("Tm"), corner)));
                shown.push(Shown { text, corners });
            }
            _ => {}
        }
    }
    shown
}

pub fn text(page: &Page) -> String {
    shown(page).into_iter().map(|shown| shown.text).collect()
}

struct Font {
    characters: HashMap<Vec<u8>, String>,
    advance: f32,
    ascent: f32,
    descent: f32,
}

impl Font {
    fn read(font: &Dict) -> Option<Self> {
        let map = font.get::<Stream>("ToUnicode")?.decoded().unwrap();
        let mut characters = HashMap::new();
        for pairs in str::from_utf8(&map).unwrap().split("beginbfchar\n").skip(1) {
            for pair in pairs.lines().take_while(|&line| line != "endbfchar") {
                let pair = format!("{pair} pair");
                let mut reader = UntypedIter::new(pair.as_bytes());
                let strings =
                    reader.next()?.operands().filter_map(|string| string.clone().into_string());
                let [code, utf16] = Vec::from_iter(strings).try_into().ok()?;
                let units = Vec::from_iter(
                    utf16.as_chunks().0.iter().map(|&unit| u16::from_be_bytes(unit)),
                );
                characters.insert(code.to_vec(), String::from_utf16(&units).unwrap());
            }
        }
        let descendant = font.get::<Array>("DescendantFonts")?.iter::<Dict>().next()?;
        let descriptor = descendant.get::<Dict>("FontDescriptor")?;
        let (ascent, descent) = (descriptor.get("Ascent")?, descriptor.get("Descent")?);
        Some(Self { characters, advance: descendant.get("DW")?, ascent, descent })
    }
}

pub fn apply(matrix: &[f32], [x, y]: [f32; 2]) -> [f32; 2] {
    [0, 1].map(|axis| matrix[axis] * x + matrix[2 + axis] * y + matrix[4 + axis])
}

#[track_caller]
pub fn assert_near(found: [[f32; 2]; 4], expected: [[f32; 2]; 4]) {
    let mut pairs = found.as_flattened().iter().zip(expected.as_flattened());
    assert!(pairs.all(|(a, b)| (a - b).abs() < 0.01), "{found:?} is not {expected:?}");
}
