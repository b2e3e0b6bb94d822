//! The Open Inference Protocol: what its two transports share, and a codec for each.

pub mod grpc;
pub mod http;

use bytes::Bytes;
use sampan_engine::{DType, Tensor, TensorSpec};

use crate::service::{Result, refuse};

const SERVER_NAME: &str = "sampan";
const SERVER_VERSION: &str = env!("CARGO_PKG_VERSION");
const EXTENSIONS: [&str; 1] = ["binary_tensor_data"];
const PLATFORM: &str = "paddle";

/// The largest HTTP body or gRPC message that a request may have.
const MAX_REQUEST_BYTES: usize = 256 << 20;

const DATATYPES: [(DType, &str); 12] = [
    (DType::Bool, "BOOL"),
    (DType::U8, "UINT8"),
    (DType::U16, "UINT16"),
    (DType::U32, "UINT32"),
    (DType::U64, "UINT64"),
    (DType::I8, "INT8"),
    (DType::I16, "INT16"),
    (DType::I32, "INT32"),
    (DType::I64, "INT64"),
    (DType::F16, "FP16"),
    (DType::F32, "FP32"),
    (DType::F64, "FP64"),
];

fn datatype_name(dtype: DType) -> &'static str {
    let entry = DATATYPES.iter().find(|(listed, _)| *listed == dtype);
    entry.expect("`DATATYPES` lists every type of the engine").1
}

fn parse_datatype(name: &str) -> Result<DType> {
    match DATATYPES.iter().find(|(_, listed)| *listed == name) {
        Some(&(dtype, _)) => Ok(dtype),
        None => refuse!("datatype {name:?} is not one of {}", DATATYPES.map(|d| d.1).join(", ")),
    }
}

fn parse_shape(sizes: &[i64]) -> Result<Vec<usize>> {
    match sizes.iter().map(|&size| size.try_into()).collect() {
        Ok(shape) => Ok(shape),
        Err(_) => refuse!("shape {sizes:?} has a negative size; a request must give every size"),
    }
}

/// A model's shape as metadata gives it, with -1 for a free dimension.
fn declared_shape(spec: &TensorSpec) -> Vec<i64> {
    spec.shape.iter().map(|size| size.map_or(-1, |size| size as i64)).collect()
}

/// Unknown parameters are ignored, as clients expect, except those that change what the request
/// means.
fn refuse_unsupported<'a>(parameters: impl IntoIterator<Item = &'a String>) -> Result<()> {
    for name in parameters {
        match name.as_str() {
            "classification" => {
                refuse!("the classification parameter is not supported; ask for the whole output")
            }
            "shared_memory_region" | "shared_memory_offset" | "shared_memory_byte_size" => {
                refuse!("shared memory is not supported; send and receive tensors in the message")
            }
            _ => {}
        }
    }
    Ok(())
}

/// A tensor's elements as the transports send them, without a copy.
fn share_bytes(tensor: Tensor) -> Bytes {
    struct Elements(Tensor);

    impl AsRef<[u8]> for Elements {
        fn as_ref(&self) -> &[u8] {
            self.0.as_bytes()
        }
    }

    Bytes::from_owner(Elements(tensor))
}
