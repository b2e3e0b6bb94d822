//! Searchable PDFs: pages with a layer of invisible text, which viewers search, select and copy.
//!
//! [`ScanWriter`] makes such a file from pictures, and [`Overlay`] from another PDF. Both write
//! each page as it comes, and keep only the numbers and offsets of its objects.

mod copier;
mod file;
mod font;
mod invisible;
mod layer;
mod overlay;
mod picture;
mod scan;
mod source;
mod truetype;

pub(crate) use self::file::write_failure;
pub use self::overlay::Overlay;
pub use self::picture::Picture;
pub use self::scan::ScanWriter;
