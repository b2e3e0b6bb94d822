//! Damaged, encrypted and enormous files, each of which gets a clear answer.

use futures_executor::block_on;
use sampan_pdf::{Error, MAX_PAGES, Result, has_signature};

use crate::builder::{Builder, deflate, page, text};
use crate::{assert_fails, open, open_with, read, reader, texts};

fn hello() -> String {
    text(50.0, 700.0, "hello")
}

fn render(file: &[u8]) -> Result<Vec<u8>> {
    block_on(open(file)?.render(0, [0.0, 0.0, 600.0, 800.0], [60, 80]))
}

fn with_image(size: [usize; 2], filter: &str, data: &[u8]) -> Vec<u8> {
    Builder::new().image("I", size, filter, data).page("600 0 0 800 0 0 cm /I Do").finish()
}

#[test]
fn files_that_viewers_repair_are_read() {
    let file = String::from_utf8(page(&hello())).unwrap();
    let variants = [
        format!("\u{feff}junk\n{file}"),
        format!("{file}{}", "junk ".repeat(1000)),
        file.replacen("1 0 obj", "% which shifts every offset\n1 0 obj", 1),
        file[..file.find("xref").unwrap()].to_owned(),
    ];
    for variant in variants {
        assert!(has_signature(variant.as_bytes()));
        assert_eq!(texts(&read(variant.as_bytes()).unwrap()), ["hello"]);
    }
}

#[test]
fn other_files_are_refused() {
    assert!(!has_signature(&[&[b' '; 1025][..], b"%PDF-1.7"].concat()));
    assert_fails(open(b""), "not a PDF");
    assert_fails(open(b"GIF89a"), "not a PDF");
    assert_fails(open(b"%PDF-1.7\nnothing"), "cut short or damaged");
    assert_fails(open(&Builder::new().finish()), "no pages");
}

#[test]
fn a_truncated_file_loses_no_page_in_silence() {
    let mut file = Builder::new();
    // The first page comes before its content, and the second after.
    file.bare_page("/Contents 7 0 R").page(&hello()).stream("", hello());
    let file = file.finish();
    for length in (0..file.len()).step_by(13) {
        let pages = open(&file[..length]).and_then(|pdf| {
            (0..pdf.page_sizes().len())
                .map(|page| Ok(texts(&block_on(pdf.contents(page))?)))
                .collect::<Result<Vec<_>>>()
        });
        match pages {
            Ok(pages) => assert_eq!(pages, [["hello"], ["hello"]], "cut at {length}"),
            Err(error) => assert!(matches!(error, Error::Invalid(_)), "{error}"),
        }
    }
}

#[test]
fn the_page_tree_is_followed_or_refused() {
    let tree =
        |kids: &str, count| open(&Builder::new().page(&hello()).finish_with_tree(kids, count));
    assert_eq!(tree("5 0 R 5 0 R", 2).unwrap().page_sizes().len(), 2);
    assert_fails(tree("5 0 R 99 0 R", 2), "only 1 of its 2 pages");
    assert_fails(tree("5 0 R 2 0 R", 2), "a loop");
    assert_eq!(tree(&"5 0 R ".repeat(MAX_PAGES), MAX_PAGES).unwrap().page_sizes().len(), MAX_PAGES);
}

#[test]
fn a_million_pages_are_refused_whatever_the_count_says() {
    let mut file = Builder::new();
    file.page(&hello());
    let mut kid = "5 0 R".to_owned();
    for _ in 0..6 {
        kid = file.add(format!("<< /Type /Pages /Kids [{}] >>", format!("{kid} ").repeat(10)));
    }
    for count in [1, 1_000_000] {
        assert_fails(
            open(&file.finish_with_tree(&kid, count)),
            "more than the limit of 10000 pages",
        );
    }
}

#[test]
fn damaged_content_is_an_error() {
    let whole = deflate(hello().repeat(9).as_bytes());
    let with_content = |data: &[u8]| {
        let mut file = Builder::new();
        let content = file.stream("/Filter /FlateDecode", data);
        file.bare_page(&format!("/Contents {content}")).finish()
    };
    assert_eq!(texts(&read(&with_content(&whole[..whole.len() - 4])).unwrap()), ["hello"]);
    let lost_image = Builder::new().resource("XObject", "I", "99 0 R").page("/I Do").finish();
    let unclosed = page(&format!("(unclosed {}", hello()));
    for file in [with_content(&whole[..20]), with_content(&[0xff; 50]), lost_image, unclosed] {
        assert_fails(read(&file), "cannot read page 1: its content is missing or damaged");
        assert_fails(render(&file), "cannot draw page 1: its content is missing or damaged");
    }
}

#[test]
fn a_damaged_image_is_an_error() {
    for filter in ["", "/Filter /FlateDecode", "/Filter /DCTDecode", "/Filter /JPXDecode"] {
        assert_fails(
            render(&with_image([99, 99], filter, b"not an image")),
            "an image on it is damaged",
        );
    }
    let huge = with_image([1_000_000; 2], "/Filter /FlateDecode", &deflate(&[0; 999]));
    assert_fails(render(&huge), "an image on it is damaged");
}

#[test]
fn a_bomb_meets_the_memory_limit_and_the_next_page_is_read() {
    // Each pair of bytes makes 128 spaces, so this is 256 MiB.
    let bomb = deflate(&[0x81, b' '].repeat(2 << 20));
    let filters = "/Filter [/FlateDecode /RunLengthDecode]";
    let mut file = Builder::new();
    let content = file.stream(filters, &bomb);
    let pdf =
        open(&file.bare_page(&format!("/Contents {content}")).page(&hello()).finish()).unwrap();
    assert_fails(
        block_on(pdf.contents(0)),
        "page 1: it needs more memory than the limit of 128 MiB",
    );
    assert_eq!(texts(&block_on(pdf.contents(1)).unwrap()), ["hello"]);

    let huge_image = with_image([16_384; 2], filters, &bomb);
    assert_eq!(read(&huge_image).unwrap().unread.len(), 1);
    assert!(matches!(render(&huge_image), Err(Error::TooLarge(_))));
}

#[test]
fn a_huge_page_is_read_and_drawn_small() {
    let file = Builder::new()
        .page_with("/MediaBox [0 0 1000000000 1000000000]", "0 0 1000000000 1000000000 re f")
        .finish();
    let pdf = open(&file).unwrap();
    assert_eq!(pdf.page_sizes(), [[1e9; 2]]);
    assert_eq!(block_on(pdf.render(0, [0.0, 0.0, 1e9, 1e9], [2, 2])).unwrap(), [0; 12]);
}

#[test]
fn loops_and_deep_nesting_are_errors() {
    let mut file = Builder::new();
    let form = file.stream("/Subtype /Form /BBox [0 0 9 9]", "/Self Do /Self Do");
    assert_fails(
        read(&file.resource("XObject", "Self", &form).page("/Self Do").finish()),
        "in a loop",
    );

    let nested = "[".repeat(500_000) + &"]".repeat(500_000);
    assert!(matches!(read(&page(&format!("{nested} TJ"))), Err(Error::Invalid(_))));
    let in_page = Builder::new().page_with(&format!("/Deep {nested}"), "").finish();
    assert!(matches!(read(&in_page), Err(Error::Invalid(_))));
}

fn rc4(key: &[u8], data: &[u8]) -> Vec<u8> {
    let mut state: Vec<usize> = (0..256).collect();
    let mut j = 0;
    for i in 0..256 {
        j = (j + state[i] + usize::from(key[i % key.len()])) % 256;
        state.swap(i, j);
    }
    j = 0;
    let encrypt = |(position, byte): (usize, &u8)| {
        let i = (position + 1) % 256;
        j = (j + state[i]) % 256;
        state.swap(i, j);
        byte ^ state[(state[i] + state[j]) % 256] as u8
    };
    data.iter().enumerate().map(encrypt).collect()
}

/// A file under revision 2 of the standard security handler (ISO 32000-1, 7.6.3).
fn encrypted(password: &str) -> Vec<u8> {
    const PADDING: &[u8] = b"\x28\xbf\x4e\x5e\x4e\x75\x8a\x41\x64\x00\x4e\x56\xff\xfa\x01\x08\
                             \x2e\x2e\x00\xb6\xd0\x68\x3e\x80\x2f\x0c\xa9\xfe\x64\x53\x69\x7a";
    let owner = "o".repeat(32);
    let padded = &[password.as_bytes(), PADDING].concat()[..32];
    let key = &md5::compute([padded, owner.as_bytes(), &[0xff; 4], b"id"].concat())[..5];
    let user: String = rc4(key, PADDING).iter().map(|byte| format!("{byte:02x}")).collect();
    let key_of_object_4 = &md5::compute([key, &[4, 0, 0, 0, 0]].concat())[..10];

    let mut file = Builder::new();
    let content = file.stream("", rc4(key_of_object_4, hello().as_bytes()));
    let handler =
        file.add(format!("<< /Filter /Standard /V 1 /R 2 /P -1 /O ({owner}) /U <{user}> >>"));
    file.trailer = format!("/Encrypt {handler} /ID [(id) (id)]");
    file.bare_page(&format!("/Contents {content}")).finish()
}

#[test]
fn an_encrypted_file_needs_its_password() {
    let file = encrypted("secret");
    assert_fails(open(&file), "needs a password");
    assert_fails(open_with(&reader(), &file, Some("guess")), "the password is wrong");
    for (file, password) in
        [(file, Some("secret")), (encrypted(""), None), (encrypted(""), Some("spare"))]
    {
        let pdf = open_with(&reader(), &file, password).unwrap();
        assert_eq!(texts(&block_on(pdf.contents(0)).unwrap()), ["hello"]);
    }
}
