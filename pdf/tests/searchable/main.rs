//! Searchable PDFs, written from files that the tests make and read back with `hayro-syntax`.

mod layer;
mod overlay;
mod scan;
mod support;
