//! The pages of a TIFF file, each of which is decoded when it is asked for.

use tiff::tags::IfdPointer;

use super::{Directories, Tiff};
use crate::error::{Error, Result, bail};
use crate::file_bytes::FileBytes;
use crate::image::decode::{Decoder, unreadable};
use crate::image::{Header, Image};

const MAX_PAGES: usize = 10_000;

/// A TIFF file of one page or more. Several threads may decode pages at once.
pub(crate) struct TiffPages {
    file: FileBytes,
    directories: Vec<IfdPointer>,
    headers: Vec<Header>,
}

impl TiffPages {
    /// Reads every page's tags, and no pixels. It fails if any page's tags cannot be used.
    pub fn open(file: FileBytes) -> Result<Self> {
        let mut chain = Directories::open(file.view()).map_err(on_page(0))?;
        let (mut directories, mut headers) = (Vec::new(), Vec::new());
        while let page = headers.len()
            && let Some(pointer) = chain.next_page().map_err(on_page(page))?
        {
            if page == MAX_PAGES {
                bail!(TooLarge, "the TIFF file has over {MAX_PAGES} pages");
            }
            let tiff = Tiff::read(&mut chain, pointer, file.view()).map_err(on_page(page))?;
            directories.push(pointer);
            headers.push(tiff.header());
        }
        Ok(Self { file, directories, headers })
    }

    /// One for each page, in order. There is at least one.
    pub fn headers(&self) -> &[Header] {
        &self.headers
    }

    /// Decodes the page whose index in [`Self::headers`] is `page`.
    pub fn decode(&self, page: usize) -> Result<Image> {
        let (file, pointer) = (self.file.view(), self.directories[page]);
        let decode = || {
            let tiff = Tiff::read(&mut Directories::open(file)?, pointer, file)?;
            // The caller has set memory aside by the header.
            if tiff.header() != self.headers[page] {
                return Err(unreadable("the file has changed since it was opened"));
            }
            Ok(Box::new(tiff).decode()?.into_image())
        };
        decode().map_err(on_page(page))
    }
}

/// Names the page of this index in an error, counting from 1.
fn on_page(index: usize) -> impl Fn(Error) -> Error {
    move |error| {
        let named = |cause| format!("page {} of the TIFF file: {cause}", index + 1);
        match error {
            Error::InvalidImage(cause) => Error::InvalidImage(named(cause)),
            Error::TooLarge(cause) => Error::TooLarge(named(cause)),
            other => other,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use tiff::tags::Tag;

    use super::*;

    const LONG: u16 = 4;

    /// A little-endian file that is being written, in which a page's strip follows its directory.
    struct Writer {
        bytes: Vec<u8>,
        /// Where each pointer to a directory is. The last is null.
        links: Vec<usize>,
    }

    impl Writer {
        fn new() -> Self {
            Self { bytes: b"II*\0\0\0\0\0".into(), links: vec![4] }
        }

        /// Pages of one row, whose levels are the index of the page.
        fn with_pages(count: usize, width: u32) -> Self {
            let mut writer = Self::new();
            (0..count).for_each(|page| writer.add(width, page as u8, &[]));
            writer
        }

        fn add(&mut self, width: u32, level: u8, more: &[(Tag, u32)]) {
            let usual = [
                (Tag::ImageWidth, width),
                (Tag::ImageLength, 1),
                (Tag::BitsPerSample, 8),
                (Tag::PhotometricInterpretation, 1),
                (Tag::StripByteCounts, width),
            ];
            let (start, count) = (self.bytes.len(), usual.len() + more.len() + 1);
            let strip = (Tag::StripOffsets, (start + 6 + 12 * count) as u32);
            self.link_to(start as u32);
            self.bytes.extend((count as u16).to_le_bytes());
            for (tag, value) in usual.iter().chain([&strip]).chain(more) {
                self.bytes.extend([tag.to_u16(), LONG].map(u16::to_le_bytes).as_flattened());
                self.bytes.extend([1, *value].map(u32::to_le_bytes).as_flattened());
            }
            self.links.push(self.bytes.len());
            self.bytes.extend([0; 4]);
            self.bytes.extend(vec![level; width as usize]);
        }

        fn link_to(&mut self, offset: u32) {
            let link = *self.links.last().unwrap();
            self.bytes[link..][..4].copy_from_slice(&offset.to_le_bytes());
        }

        fn open(&self) -> Result<TiffPages> {
            TiffPages::open(FileBytes::in_memory(self.bytes.clone()))
        }

        fn save(&self) -> std::fs::File {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(&self.bytes).unwrap();
            file
        }
    }

    #[track_caller]
    fn assert_refused<T>(result: Result<T>, page: usize, cause: &str) {
        let text = result.err().expect(cause).to_string();
        assert!(text.starts_with(&format!("page {page} ")) && text.contains(cause), "{text}");
    }

    #[test]
    fn pages_come_in_order_without_thumbnails_and_masks() {
        let mut writer = Writer::new();
        for (width, kind) in [(1, 1), (20, 2), (2, 1), (20, 4), (30, 0), (40, 2), (4, 3)] {
            writer.add(width, width as u8, &[(Tag::NewSubfileType, kind)]);
        }
        let in_memory = writer.open().unwrap();
        let on_disk = TiffPages::open(FileBytes::on_disk(writer.save()).unwrap()).unwrap();
        assert_eq!((in_memory.headers().len(), on_disk.headers().len()), (3, 3));
        for (page, width) in [(2, 40), (0, 20), (1, 30)] {
            let image = on_disk.decode(page).unwrap();
            assert_eq!(image.row(0), vec![[width as u8; 3]; width]);
            assert_eq!(in_memory.decode(page).unwrap(), image);
            let [held, read] = [&in_memory, &on_disk].map(|pages| pages.headers()[page]);
            assert_eq!(read.size(), image.size);
            assert_eq!(read.decoding_bytes(), held.decoding_bytes() + width);
        }
    }

    #[test]
    fn a_lone_thumbnail_is_a_page() {
        let mut writer = Writer::new();
        writer.add(3, 9, &[(Tag::NewSubfileType, 1)]);
        assert_eq!(writer.open().unwrap().headers().len(), 1);
    }

    #[test]
    fn a_broken_chain_is_refused() {
        let mut writer = Writer::with_pages(3, 2);
        writer.link_to(8);
        assert_refused(writer.open(), 4, "cycle");
        writer.bytes.truncate(writer.links[3]);
        assert_refused(writer.open(), 3, "cut short");
    }

    #[test]
    fn an_error_names_its_page() {
        let mut writer = Writer::with_pages(2, 9);
        writer.bytes.pop();
        let pages = writer.open().unwrap();
        assert!(pages.decode(0).is_ok());
        assert_refused(pages.decode(1), 2, "cannot read");

        writer.add(9, 0, &[(Tag::Compression, 6)]);
        assert_refused(writer.open(), 3, "compression 6");
    }

    #[test]
    fn a_file_that_has_changed_is_refused() {
        use std::os::unix::fs::FileExt;

        let file = Writer::with_pages(2, 9).save();
        let pages = TiffPages::open(FileBytes::on_disk(file.try_clone().unwrap()).unwrap());
        file.write_all_at(&Writer::with_pages(1, 90).bytes, 0).unwrap();
        assert_refused(pages.unwrap().decode(0), 1, "has changed");
    }

    #[test]
    fn the_number_of_pages_is_limited() {
        let mut writer = Writer::with_pages(MAX_PAGES, 1);
        assert_eq!(writer.open().unwrap().headers().len(), MAX_PAGES);
        writer.add(1, 0, &[]);
        assert!(matches!(writer.open(), Err(Error::TooLarge(_))));
    }
}
