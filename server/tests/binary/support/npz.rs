//! `.npz` files, written and read without the binary's own code.

use std::fs::File;
use std::path::Path;

use npyz::{AutoSerialize, Deserialize, NpyFile, WriteOptions, WriterBuilder};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

/// One array, compressed as by `numpy.savez_compressed`.
pub fn write<T: AutoSerialize>(path: &Path, name: &str, shape: &[u64], elements: Vec<T>) {
    let mut archive = ZipWriter::new(File::create(path).unwrap());
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Deflated);
    archive.start_file(format!("{name}.npy"), options).unwrap();
    let builder = WriteOptions::new().default_dtype().shape(shape).writer(&mut archive);
    let mut array = builder.begin_nd().unwrap();
    array.extend(elements).unwrap();
    array.finish().unwrap();
    archive.finish().unwrap();
}

/// The shape and elements of one array.
pub fn read<T: Deserialize>(path: &Path, name: &str) -> (Vec<u64>, Vec<T>) {
    let mut archive = ZipArchive::new(File::open(path).unwrap()).unwrap();
    let array = NpyFile::new(archive.by_name(&format!("{name}.npy")).unwrap()).unwrap();
    (array.shape().to_vec(), array.into_vec().unwrap())
}
