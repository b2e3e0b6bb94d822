//! Writes small PDFs from the text of their objects.

use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;

/// A file with pages of 600 by 800 points. Its fonts `/H`, `/B` and `/C` are Helvetica, its bold,
/// and Courier. Objects 1, 2 and 3 are the catalogue, the page tree and the resources.
pub struct Builder {
    pub objects: Vec<Vec<u8>>,
    pub trailer: String,
    pages: Vec<String>,
    resources: Vec<(&'static str, String)>,
}

impl Builder {
    pub fn new() -> Self {
        let objects = vec![b"<< /Type /Catalog /Pages 2 0 R >>".to_vec(), vec![], vec![]];
        let mut file = Self { objects, trailer: String::new(), pages: vec![], resources: vec![] };
        for (name, font) in [("H", "Helvetica"), ("B", "Helvetica-Bold"), ("C", "Courier")] {
            file.resource("Font", name, &format!("<< /Subtype /Type1 /BaseFont /{font} >>"));
        }
        file
    }

    /// Adds an object, and returns a reference to it.
    pub fn add(&mut self, object: impl AsRef<[u8]>) -> String {
        self.objects.push(object.as_ref().to_vec());
        format!("{} 0 R", self.objects.len())
    }

    pub fn stream(&mut self, entries: &str, data: impl AsRef<[u8]>) -> String {
        let head = format!("<< {entries} /Length {} >>\nstream\n", data.as_ref().len());
        self.add([head.as_bytes(), data.as_ref(), b"\nendstream"].concat())
    }

    pub fn resource(&mut self, kind: &'static str, name: &str, value: &str) -> &mut Self {
        self.resources.push((kind, format!("/{name} {value}")));
        self
    }

    /// Adds a grey image to the resources.
    pub fn image(&mut self, name: &str, size: [usize; 2], entries: &str, data: &[u8]) -> &mut Self {
        let [width, height] = size;
        let kind = "/Subtype /Image /ColorSpace /DeviceGray /BitsPerComponent 8";
        let image = self.stream(&format!("{kind} /Width {width} /Height {height} {entries}"), data);
        self.resource("XObject", name, &image)
    }

    /// Adds a Type 3 font of boxes half an em wide, whose codes from `a` on stand for `texts`.
    pub fn font_of(&mut self, name: &str, texts: &[&str]) -> &mut Self {
        let pair = |(code, text): (u8, &&str)| {
            let units: String = text.encode_utf16().map(|unit| format!("{unit:04x}")).collect();
            format!("<{code:02x}> <{units}>\n")
        };
        let pairs: String = (b'a'..=255).zip(texts).map(pair).collect();
        let mapping = self.stream("", format!("{} beginbfchar\n{pairs}endbfchar", texts.len()));
        let shape = self.stream("", "500 0 0 0 450 700 d1 50 0 400 700 re f");
        let font = self.add(format!(
            "<< /Subtype /Type3 /FontMatrix [0.001 0 0 0.001 0 0] /CharProcs << /g0 {shape} >> \
             /Encoding << /Differences [97 {}] >> /FirstChar 97 /LastChar 122 /Widths [{}] \
             /ToUnicode {mapping} >>",
            "/g0 ".repeat(26),
            "500 ".repeat(26),
        ));
        self.resource("Font", name, &font)
    }

    pub fn page(&mut self, content: &str) -> &mut Self {
        self.page_with("", content)
    }

    pub fn page_with(&mut self, entries: &str, content: &str) -> &mut Self {
        let content = self.stream("", content);
        self.bare_page(&format!("{entries} /Contents {content}"))
    }

    pub fn bare_page(&mut self, entries: &str) -> &mut Self {
        let page = self.add(format!("<< /Type /Page /Parent 2 0 R /Resources 3 0 R {entries} >>"));
        self.pages.push(page);
        self
    }

    pub fn finish(&mut self) -> Vec<u8> {
        self.finish_with_tree(&self.pages.join(" "), self.pages.len())
    }

    pub fn finish_with_tree(&mut self, kids: &str, count: usize) -> Vec<u8> {
        let tree =
            format!("<< /Type /Pages /MediaBox [0 0 600 800] /Kids [{kids}] /Count {count} >>");
        let resources = ["Font", "XObject", "ExtGState", "Pattern"].map(|kind| {
            let entries = self.resources.iter().filter(|entry| entry.0 == kind);
            format!(
                "/{kind} << {} >>",
                entries.map(|entry| &*entry.1).collect::<Vec<_>>().join(" ")
            )
        });
        self.objects[1] = tree.into();
        self.objects[2] = format!("<< {} >>", resources.join(" ")).into();

        let size = self.objects.len() + 1;
        let mut file = b"%PDF-1.7\n".to_vec();
        let mut table = format!("xref\n0 {size}\n0000000000 65535 f \n");
        for (number, object) in (1..).zip(&self.objects) {
            table += &format!("{:010} 00000 n \n", file.len());
            file.extend([format!("{number} 0 obj\n").as_bytes(), object, b"\nendobj\n"].concat());
        }
        let (trailer, start) = (&self.trailer, file.len());
        table += &format!(
            "trailer\n<< /Size {size} /Root 1 0 R {trailer} >>\nstartxref\n{start}\n%%EOF\n"
        );
        [file, table.into()].concat()
    }
}

/// A file of one page.
pub fn page(content: &str) -> Vec<u8> {
    Builder::new().page(content).finish()
}

/// The operators that show text in 10-point Helvetica.
pub fn text(x: f32, y: f32, text: &str) -> String {
    format!("BT /H 10 Tf {x} {y} Td ({text}) Tj ET ")
}

pub fn deflate(data: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}
