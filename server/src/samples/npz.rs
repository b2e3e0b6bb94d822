//! NumPy's `.npz` files: a zip archive with one `NAME.npy` for each array.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use npyz::{NpyFile, Order, TypeChar, WriteOptions, WriterBuilder};
use sampan_engine::{DType, Element, Tensor};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::Arrays;
use crate::element::{element_count, elements, with_element};

pub fn read(path: &Path) -> Result<Arrays> {
    read_archive(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Replaces `path` in one step, so that a failure leaves what was there.
pub fn write(path: &Path, arrays: &Arrays) -> Result<()> {
    write_archive(path, arrays).with_context(|| format!("cannot write {}", path.display()))
}

fn read_archive(path: &Path) -> Result<Arrays> {
    let mut archive = ZipArchive::new(BufReader::new(File::open(path)?))
        .context("it is not a whole .npz file, such as numpy.savez writes")?;
    let mut arrays = Arrays::new();
    for index in 0..archive.len() {
        let entry = archive.by_index(index)?;
        let file_name = entry.name()?;
        let name = file_name.strip_suffix(".npy").unwrap_or(&file_name).to_owned();
        let tensor =
            read_array(BufReader::new(entry)).with_context(|| format!("array {name:?}"))?;
        arrays.push((name, tensor));
    }
    Ok(arrays)
}

fn read_array(mut reader: impl Read) -> Result<Tensor> {
    let array = NpyFile::new(&mut reader)?;
    let tensor = with_element!(dtype_of(&array.dtype())?, T => read_elements::<T>(array)?);
    // Reading to the end is what verifies the entry's checksum.
    let surplus = io::copy(&mut reader, &mut io::sink())?;
    ensure!(surplus == 0, "it has {surplus} bytes more than shape {:?} needs", tensor.shape());
    Ok(tensor)
}

fn dtype_of(described: &npyz::DType) -> Result<DType> {
    let npyz::DType::Plain(plain) = described else { bail!("it holds records, not numbers") };
    Ok(match (plain.type_char(), plain.num_bytes()) {
        (TypeChar::Bool, _) => DType::Bool,
        (TypeChar::Uint, Some(1)) => DType::U8,
        (TypeChar::Uint, Some(2)) => DType::U16,
        (TypeChar::Uint, Some(4)) => DType::U32,
        (TypeChar::Uint, Some(8)) => DType::U64,
        (TypeChar::Int, Some(1)) => DType::I8,
        (TypeChar::Int, Some(2)) => DType::I16,
        (TypeChar::Int, Some(4)) => DType::I32,
        (TypeChar::Int, Some(8)) => DType::I64,
        (TypeChar::Float, Some(2)) => DType::F16,
        (TypeChar::Float, Some(4)) => DType::F32,
        (TypeChar::Float, Some(8)) => DType::F64,
        _ => bail!("its dtype is {plain}; expected bool, or an integer or float of up to 64 bits"),
    })
}

fn read_elements<T: Element + npyz::Deserialize>(array: NpyFile<impl Read>) -> Result<Tensor> {
    let shape = array.shape().iter().map(|&size| size.try_into()).collect::<Result<Vec<_>, _>>()?;
    let order = array.order();

    let mut elements = Vec::new();
    element_count(&shape)
        .and_then(|count| elements.try_reserve_exact(count).ok())
        .with_context(|| format!("shape {shape:?} does not fit in memory"))?;
    for element in array.data::<T>()? {
        elements.push(element.with_context(|| format!("its data do not fill shape {shape:?}"))?);
    }
    if order == Order::Fortran {
        elements = to_row_major(&elements, &shape);
    }
    Ok(Tensor::new(shape, elements)?)
}

fn to_row_major<T: Copy>(column_major: &[T], shape: &[usize]) -> Vec<T> {
    let source_of = |mut index: usize| {
        shape.iter().rev().fold(0, |source, &size| {
            let coordinate = index % size;
            index /= size;
            source * size + coordinate
        })
    };
    (0..column_major.len()).map(|index| column_major[source_of(index)]).collect()
}

fn write_archive(path: &Path, arrays: &Arrays) -> Result<()> {
    // The rename would replace a device or a pipe, not write to it.
    ensure!(path.is_file() || !path.exists(), "it is not a regular file");
    let folder = path.parent().context("it names no file")?;
    // Made by `File`, it gets the usual permissions and not a temporary file's private ones.
    let draft = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;

    let mut archive = ZipWriter::new(draft.as_file());
    let options =
        SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for (name, tensor) in arrays {
        archive.start_file(format!("{name}.npy"), options)?;
        with_element!(tensor.dtype(), T => write_array::<T>(BufWriter::new(&mut archive), tensor)?);
    }
    archive.finish()?;
    draft.persist(path).map_err(io::Error::from)?;
    Ok(())
}

fn write_array<T: Element + npyz::AutoSerialize>(out: impl Write, tensor: &Tensor) -> Result<()> {
    let shape = Vec::from_iter(tensor.shape().iter().map(|&size| size as u64));
    let mut writer = WriteOptions::new().default_dtype().shape(&shape).writer(out).begin_nd()?;
    writer.extend(elements::<T>(tensor).iter().copied())?;
    Ok(writer.finish()?)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use sampan_engine::f16;

    use super::*;

    fn npy(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Result<Tensor> {
        let header =
            format!("{{'descr': '{descr}', 'fortran_order': {fortran_order}, 'shape': {shape}}}\n");
        let length = (header.len() as u16).to_le_bytes();
        read_array(&[b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), data].concat()[..])
    }

    #[test]
    fn what_is_written_is_read_back() {
        let arrays = vec![
            ("save_infer_model/scale_0.tmp_1".into(), Tensor::new([1, 2], vec![f32::NAN, -0.0])),
            ("x@GRAD".into(), Tensor::new([], vec![i64::MIN])),
            ("flags".into(), Tensor::new([2], vec![true, false])),
            ("half".into(), Tensor::new([1], vec![f16::MAX])),
            ("empty".into(), Tensor::new([0, 3], Vec::<u8>::new())),
        ];
        let arrays: Arrays = arrays.into_iter().map(|(name, t)| (name, t.unwrap())).collect();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("arrays.npz");
        write(&path, &arrays).unwrap();
        assert_eq!(read(&path).unwrap(), arrays);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn a_flipped_bit_is_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("arrays.npz");
        write(&path, &vec![("x".into(), Tensor::new([4], b"data".to_vec()).unwrap())]).unwrap();
        let mut bytes = fs::read(&path).unwrap();
        let data = bytes.windows(4).position(|window| window == b"data").unwrap();
        bytes[data] ^= 1;
        fs::write(&path, bytes).unwrap();
        assert!(format!("{:#}", read(&path).unwrap_err()).contains("checksum"));
    }

    #[test]
    fn fortran_order_and_big_endian_arrays_are_converted() {
        let columns = npy("|u1", "True", "(2, 3, 2)", &[0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11]);
        assert_eq!(columns.unwrap(), Tensor::new([2, 3, 2], (0..12u8).collect()).unwrap());
        let big = npy(">f4", "False", "(1,)", &1.5f32.to_be_bytes());
        assert_eq!(big.unwrap(), Tensor::new([1], vec![1.5f32]).unwrap());
    }

    #[test]
    fn unusable_arrays_are_explained() {
        for (descr, shape, expected) in [
            ("<f4", "(3,)", "do not fill shape [3]"),
            ("<f4", "(1,)", "4 bytes more"),
            ("<f4", "(4611686018427387904,)", "does not fit in memory"),
            ("<f4", "(4294967296, 4294967296)", "does not fit in memory"),
            ("<c8", "(1,)", "dtype is <c8"),
        ] {
            let error = npy(descr, "False", shape, &[0; 8]).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
