//! Text added to a PDF.

use hayro_syntax::Pdf;
use hayro_syntax::object::{Array, Dict, Object, Stream};
use hayro_syntax::page::Page;
use sampan_pdf::{Line, Overlay, Result};

use crate::support::{assert_near, line, open, shown, text};

const CATALOG: &str = "<</Type/Catalog/Pages 2 0 R>>";
const TREE: &str = "<</Type/Pages/Kids[3 0 R]/Count 1/MediaBox[0 0 600 800]>>";
const PAGE: &str = "<</Type/Page/Parent 2 0 R>>";

/// A file of `objects`, numbered from 1, and where each starts.
fn body(objects: &[&str]) -> (String, Vec<usize>) {
    let (mut file, mut offsets) = (String::from("%PDF-1.5\n"), Vec::new());
    for (object, number) in objects.iter().zip(1..) {
        offsets.push(file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    (file, offsets)
}

fn with_table(objects: &[&str], trailer: &str) -> String {
    let ((body, offsets), size) = (body(objects), objects.len() + 1);
    let table = String::from_iter(offsets.iter().map(|offset| format!("{offset:010} 00000 n \n")));
    let (trailer, start) = (format!("trailer\n<</Size {size}/Root 1 0 R{trailer}>>"), body.len());
    format!(
        "{body}xref\n0 {size}\n0000000000 65535 f \n{table}{trailer}\nstartxref\n{start}\n%%EOF"
    )
}

fn with_xref_stream(objects: &[&str], trailer: &str) -> String {
    let ((body, offsets), count) = (body(objects), objects.len());
    let rows = String::from_iter(offsets.iter().map(|offset| format!("01{offset:04x}00")));
    let (number, size, start) = (count + 1, count + 2, body.len());
    let entries = format!("/Type/XRef/W[1 2 1]/Index[1 {count}]/Size {size}/Filter/ASCIIHexDecode");
    let xref = stream(&format!("{entries}/Root 1 0 R{trailer}"), &rows);
    format!("{body}{number} 0 obj\n{xref}\nendobj\nstartxref\n{start}\n%%EOF")
}

fn stream(entries: &str, data: &str) -> String {
    format!("<<{entries}/Length {}>>\nstream\n{data}\nendstream", data.len())
}

fn word() -> [Line; 1] {
    [line([10.0, 20.0, 50.0, 30.0], &[("word", [0.0, 1.0])])]
}

/// A copy of `file` with a word on each of `pages`.
fn copy(file: impl AsRef<[u8]>, pages: &[usize]) -> Result<Vec<u8>> {
    let (pdf, mut out) = (Pdf::new(file.as_ref().to_vec()).unwrap(), Vec::new());
    let mut overlay = Overlay::new(&pdf);
    for &index in pages {
        overlay.add_page(index, &word(), &mut out)?;
    }
    overlay.add_page(0, &[], &mut out)?;
    overlay.finish(&mut out).map(|()| out)
}

/// The stream that follows the text layer.
fn own_content<'a>(page: &Page<'a>) -> Stream<'a> {
    page.raw().get::<Array>("Contents").unwrap().iter().nth(1).unwrap()
}

#[track_caller]
fn assert_refused(file: &str, pages: &[usize], cause: &str) {
    let message = copy(file, pages).unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn nothing_is_lost_whatever_the_cross_reference() {
    let objects = [
        "<</Type/Catalog/Pages 2 0 R/Outlines<</Dest[3 0 R/Fit]>>/Attachment 6 0 R/Missing 99 0 R\
         /Values[47.123456789012 4294967295 -.5 true null<0d28295cff>/a#20#23b/ 1]>>",
        TREE,
        "<</Type/Page/Parent 2 0 R/Contents 4 0 R/Annots[<</P 3 0 R>>]>>",
        &stream("", "Q Q 2 0 0 2 0 0 cm q BT"),
        "<</Title(A title)>>",
        "<</Filter/ASCIIHexDecode/Length 7 0 R>>\nstream\n4142>\nendstream",
        "5",
    ];
    let trailer = "/Info 5 0 R/ID[(first)(second)]";
    let (table, xref_stream) = (with_table(&objects, trailer), with_xref_stream(&objects, trailer));
    let no_offset = table.replace("startxref\n", "startxref\n9");
    let wrong_offsets = table.replacen("\n", "\n% shifted\n", 1);
    let junk = [&table, &xref_stream].map(|file| format!("From: a mail server\n\n{file}"));
    for file in [table, xref_stream, no_offset, wrong_offsets].into_iter().chain(junk) {
        let bytes = copy(file, &[0]).unwrap();
        assert!(String::from_utf8_lossy(&bytes).contains("/ID[(first)(second)]"));
        let pdf = open(bytes);
        let (page, catalog) =
            (&pdf.pages()[0], pdf.xref().get::<Dict>(pdf.xref().root_id()).unwrap());
        assert_eq!(pdf.metadata().title.as_deref(), Some(&b"A title"[..]));
        assert_eq!(catalog.get::<Stream>("Attachment").unwrap().raw_data(), &b"4142>"[..]);
        assert!(matches!(catalog.get("Missing"), Some(Object::Null(_))));
        let values = catalog.get::<Array>("Values").unwrap();
        assert_eq!(
            values.data(),
            b"47.123456789012 4294967295 -0.5 true null(\\r\\(\\)\\\\\xff)/a#20#23b/ 1"
        );
        let target = catalog.get::<Dict>("Outlines").unwrap().get::<Array>("Dest").unwrap();
        let target = target.iter::<Dict>().next().unwrap();
        let annotation = page.raw().get::<Array>("Annots").unwrap().iter::<Dict>().next().unwrap();
        assert_eq!(&target, page.raw());
        assert_eq!(annotation.get_ref("P").map(Into::into), page.raw().obj_id());
        // The page's unbalanced content is as it was, and comes after the layer.
        let content = own_content(page);
        assert_eq!(content.raw_data(), &b"Q Q 2 0 0 2 0 0 cm q BT"[..]);
        assert_eq!(text(page), "word");
    }
}

#[test]
fn words_follow_the_crop_box_the_rotation_and_the_unit() {
    let cases = [
        ("/Rotate 0", [[110.0, 680.0], [150.0, 680.0], [150.0, 670.0], [110.0, 670.0]]),
        ("/Rotate 90", [[120.0, 210.0], [120.0, 250.0], [130.0, 250.0], [130.0, 210.0]]),
        ("/Rotate 180", [[490.0, 220.0], [450.0, 220.0], [450.0, 230.0], [490.0, 230.0]]),
        ("/Rotate -90", [[480.0, 690.0], [480.0, 650.0], [470.0, 650.0], [470.0, 690.0]]),
        ("/UserUnit 2", [[105.0, 690.0], [125.0, 690.0], [125.0, 685.0], [105.0, 685.0]]),
    ];
    for (entry, corners) in cases {
        let page = format!("<</Type/Page/Parent 2 0 R/CropBox[100 200 500 700]{entry}>>");
        let pdf = open(copy(with_table(&[CATALOG, TREE, &page], ""), &[0]).unwrap());
        assert_near(shown(&pdf.pages()[0])[0].corners, corners);
    }
}

#[test]
fn inherited_resources_stay_shared_and_other_pages_stay_as_they_are() {
    let tree = "<</Type/Pages/Kids[3 0 R 4 0 R 5 0 R]/Count 3\
                /Resources<</Font<</SampanGlyphless<</Own true>>>>/ExtGState<</G<</CA 0.5>>>>>>>>";
    let pdf = open(copy(with_table(&[CATALOG, tree, PAGE, PAGE, PAGE], ""), &[2, 0]).unwrap());
    assert_eq!(Vec::from_iter(pdf.pages().iter().map(text)), ["word", "", "word"]);
    let [first, second, third] = &pdf.pages()[..] else { panic!() };
    assert_eq!(second.raw().len(), 2);
    assert_eq!(first.raw().get::<Dict>("Resources"), third.raw().get("Resources"));
    assert!(first.resources().ext_g_states.contains_key("G"));
    assert!(first.resources().fonts.get::<Dict>("SampanGlyphless").unwrap().contains_key("Own"));
}

#[test]
fn earlier_invisible_text_is_removed_where_nothing_visible_depends_on_it() {
    let cases = [
        ("BT 3 Tr (a)Tj [(b)]TJ (c)' ET", "BT 3 Tr ET"),
        ("q 3 Tr BT (a)Tj ET Q BT (b)Tj ET", "q 3 Tr BT ET Q BT (b)Tj ET"),
        ("BT 3 Tr (a)Tj 0 Tr (b)Tj ET", "BT 3 Tr (a)Tj 0 Tr (b)Tj ET"),
        ("BT 7 Tr (a)Tj ET", "BT 7 Tr (a)Tj ET"),
        ("q /Layer Do Q /Mixed Do /Loop Do", "q Q /Mixed Do /Loop Do"),
        ("BI /W 1 /H 1 ID x EI BT 3 Tr (a)Tj ET", "BI /W 1 /H 1 ID x EI BT 3 Tr ET"),
    ];
    let page = "<</Type/Page/Parent 2 0 R/Contents[4 0 R]\
                /Resources<</XObject<</Layer 5 0 R/Mixed 6 0 R/Loop 7 0 R>>>>>>";
    let [layer, mixed, endless] = ["BT 3 Tr (a)Tj ET", "BT 3 Tr (a)Tj ET 0 0 1 1 re f", "/Loop Do"]
        .map(|content| stream("/Subtype/Form", content));
    for (before, after) in cases {
        let file =
            with_table(&[CATALOG, TREE, page, &stream("", before), &layer, &mixed, &endless], "");
        let pdf = open(copy(file, &[0]).unwrap());
        let content = own_content(&pdf.pages()[0]);
        let content = String::from_utf8(content.decoded().unwrap().to_vec()).unwrap();
        assert_eq!(Vec::from_iter(content.split_whitespace()).join(" "), after);
    }
}

#[test]
fn a_second_layer_replaces_the_first() {
    let once = copy(with_table(&[CATALOG, TREE, PAGE], ""), &[0]).unwrap();
    assert_eq!(text(&open(copy(once, &[0]).unwrap()).pages()[0]), "word");
}

#[test]
fn a_protected_file_is_copied_whole_or_refused() {
    // RC4 with a key of 40 bits, and an empty password.
    let encryption = "<</Filter/Standard/V 1/R 2/P -4/O(oooooooooooooooooooooooooooooooo)\
                      /U<4b8d152bd247508415c974c378fb41d8aa695269e0df492f90ec44b49adfe0d7>>>";
    let encrypted = with_table(&[CATALOG, TREE, PAGE, encryption], "/Encrypt 4 0 R/ID[(id)(id)]");
    let with_catalog = |entries| {
        let catalog = format!("<</Type/Catalog/Pages 2 0 R{entries}>>");
        with_table(
            &[&catalog, TREE, PAGE, "<</FT/Sig/Kids[4 0 R]>>", "<</ByteRange[0 1 2 3]>>"],
            "",
        )
    };
    let signed = with_catalog("/AcroForm<</Fields[<</Kids[<</FT/Sig/V 5 0 R>>]>>]>>");
    let certified = with_catalog("/Perms<</DocMDP 5 0 R>>");
    for (file, cause) in [(encrypted, "encrypted"), (signed, "signed"), (certified, "signed")] {
        assert_eq!(copy(&file, &[]).unwrap(), file.as_bytes());
        assert_refused(&file, &[0], cause);
    }
    let yet_to_sign = with_catalog("/AcroForm<</Fields[4 0 R]/SigFlags 1>>");
    assert_eq!(text(&open(copy(yet_to_sign, &[0]).unwrap()).pages()[0]), "word");
}

#[test]
fn wrong_pages_and_damaged_trees_are_refused() {
    let file = with_table(&[CATALOG, TREE, PAGE], "");
    assert_refused(&file, &[1], "no page 2");
    assert_refused(&file, &[0, 0], "twice");
    assert_refused(&with_table(&[CATALOG, &TREE.replace("3 0 R", PAGE)], ""), &[0], "page tree");
    assert_refused(&with_table(&[CATALOG, "null", "<</Contents[]>>"], ""), &[0], "page tree");
}
