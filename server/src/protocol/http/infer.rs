//! The body of an inference request and of its reply: JSON, then any binary tensors.

use std::collections::BTreeMap;
use std::convert::Infallible;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, HeaderName, header};
use axum::response::{IntoResponse, Response as HttpResponse};
use sampan_engine::Tensor;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::data::{self, Data};
use crate::protocol::{
    datatype_name, parse_datatype, parse_shape, refuse_unsupported, share_bytes,
};
use crate::service::{Call, Error, ErrorKind, Request, Response, Result, refuse};

/// The length of the JSON, in a body that has binary tensors after it.
const JSON_LENGTH: HeaderName = HeaderName::from_static("inference-header-content-length");

#[derive(Deserialize)]
#[serde(expecting = "an object with \"inputs\"")]
struct InferRequest<'a> {
    id: Option<String>,
    parameters: Option<Parameters>,
    #[serde(borrow)]
    inputs: Vec<Input<'a>>,
    outputs: Option<Vec<RequestedOutput>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with \"name\", \"datatype\", \"shape\" and \"data\"")]
struct Input<'a> {
    name: String,
    datatype: String,
    shape: Vec<i64>,
    parameters: Option<Parameters>,
    /// Kept as text, because the datatype may come after it.
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with \"name\"")]
struct RequestedOutput {
    name: String,
    parameters: Option<Parameters>,
}

#[derive(Default, Deserialize)]
#[serde(expecting = "an object of parameters")]
struct Parameters {
    /// Of an input: how many of the bytes after the JSON are its own.
    binary_data_size: Option<usize>,
    /// Of an output: whether to send it after the JSON.
    binary_data: Option<bool>,
    /// Of the request: the default for `binary_data`.
    binary_data_output: Option<bool>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

fn supported(parameters: Option<Parameters>) -> Result<Parameters> {
    let parameters = parameters.unwrap_or_default();
    refuse_unsupported(parameters.others.keys())?;
    Ok(parameters)
}

#[derive(Serialize)]
struct InferResponse<'a> {
    model_name: &'a str,
    model_version: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    outputs: Vec<Output<'a>>,
}

#[derive(Serialize)]
struct Output<'a> {
    name: &'a str,
    datatype: &'static str,
    shape: &'a [usize],
    #[serde(flatten)]
    contents: Contents<'a>,
}

#[derive(Serialize)]
enum Contents<'a> {
    #[serde(rename = "data")]
    Json(Data<'a>),
    #[serde(rename = "parameters")]
    Binary { binary_data_size: usize },
}

pub struct HttpCall {
    pub headers: HeaderMap,
    pub body: Bytes,
}

#[derive(Debug)]
pub struct ReplyForm {
    id: Option<String>,
    binary_by_default: bool,
    /// For each output that the request names, in order.
    binary: Vec<bool>,
}

impl Call for HttpCall {
    const PROTOCOL: &'static str = "http";
    type Context = ReplyForm;
    type Reply = HttpResponse;

    fn decode(self) -> Result<(Request, ReplyForm)> {
        let (json, mut binary) = self.split_body()?;
        let document = parse(json)?;

        let mut request = Request { inputs: Vec::new(), outputs: Vec::new() };
        for mut input in document.inputs {
            let name = std::mem::take(&mut input.name);
            let tensor = decode_input(input, &mut binary).map_err(|error| error.in_input(&name))?;
            request.inputs.push((name, tensor));
        }
        if !binary.is_empty() {
            refuse!("{} bytes after the JSON belong to no input", binary.len());
        }

        let binary_by_default = supported(document.parameters)?.binary_data_output == Some(true);
        let mut form = ReplyForm { id: document.id, binary_by_default, binary: Vec::new() };
        for output in document.outputs.unwrap_or_default() {
            form.binary
                .push(supported(output.parameters)?.binary_data.unwrap_or(binary_by_default));
            request.outputs.push(output.name);
        }
        Ok((request, form))
    }

    fn encode(form: ReplyForm, response: Response) -> Result<HttpResponse> {
        let (mut outputs, mut binary) = (Vec::new(), Vec::new());
        for (index, (name, tensor)) in response.outputs.iter().enumerate() {
            let contents = if *form.binary.get(index).unwrap_or(&form.binary_by_default) {
                binary.push(share_bytes(tensor.clone()));
                Contents::Binary { binary_data_size: tensor.as_bytes().len() }
            } else {
                Contents::Json(Data(tensor))
            };
            let (datatype, shape) = (datatype_name(tensor.dtype()), tensor.shape());
            outputs.push(Output { name, datatype, shape, contents });
        }
        let Response { model_name, model_version, .. } = response;
        let document = InferResponse { model_name, model_version, id: form.id.as_deref(), outputs };
        let json = serde_json::to_vec(&document).map_err(|e| Error::new(ErrorKind::Internal, e))?;
        Ok(reply(json.into(), binary))
    }
}

impl HttpCall {
    /// The JSON, and the binary tensors after it.
    fn split_body(&self) -> Result<(&[u8], &[u8])> {
        if let Some(coding) = self.headers.get(header::CONTENT_ENCODING)
            && coding != "identity"
        {
            refuse!("Content-Encoding {coding:?} is not supported; send the body uncompressed");
        }
        let Some(value) = self.headers.get(JSON_LENGTH) else { return Ok((&self.body, &[])) };
        let length = value.to_str().ok().and_then(|text| text.parse().ok());
        match length.and_then(|length| self.body.split_at_checked(length)) {
            Some(parts) => Ok(parts),
            None => refuse!(
                "Inference-Header-Content-Length is {value:?}; expected the length of the JSON \
                 within the body's {} bytes",
                self.body.len()
            ),
        }
    }
}

fn parse(json: &[u8]) -> Result<InferRequest<'_>> {
    serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json)).map_err(
        |error| {
            // Python's `json.dumps` writes these words bare, which is not JSON.
            let mentions = |word: &[u8]| json.windows(word.len()).any(|window| window == word);
            let hint = if error.is_syntax() && (mentions(b"NaN") || mentions(b"Infinity")) {
                r#"; "NaN", "Infinity" and "-Infinity" need their quotes"#
            } else {
                ""
            };
            Error::invalid(format_args!("cannot read the JSON body: {error}{hint}"))
        },
    )
}

/// Takes the input's bytes, if it has any, off the front of `binary`.
fn decode_input(input: Input, binary: &mut &[u8]) -> Result<Tensor> {
    let (dtype, shape) = (parse_datatype(&input.datatype)?, parse_shape(&input.shape)?);
    match (input.data, supported(input.parameters)?.binary_data_size) {
        (Some(data), None) => data::decode(dtype, shape, data),
        (None, Some(size)) => match binary.split_off(..size) {
            Some(bytes) => Ok(Tensor::from_bytes(dtype, shape, bytes)?),
            None => refuse!("binary_data_size is {size}, but only {} bytes remain", binary.len()),
        },
        _ => refuse!("expected either \"data\" or the parameter binary_data_size"),
    }
}

fn reply(json: Bytes, mut chunks: Vec<Bytes>) -> HttpResponse {
    if chunks.is_empty() {
        return ([(header::CONTENT_TYPE, "application/json")], json).into_response();
    }
    let json_length = json.len();
    chunks.insert(0, json);
    let lengths =
        [(JSON_LENGTH, json_length), (header::CONTENT_LENGTH, chunks.iter().map(Bytes::len).sum())];
    // As separate chunks, the tensors go to the socket from where the engine left them.
    let body = Body::from_stream(tokio_stream::iter(chunks.into_iter().map(Ok::<_, Infallible>)));
    ([(header::CONTENT_TYPE, "application/octet-stream")], lengths, body).into_response()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn decode(document: &Value, binary: &[u8]) -> Result<(Request, ReplyForm)> {
        let json = document.to_string();
        let headers = HeaderMap::from_iter([(JSON_LENGTH, json.len().into())]);
        HttpCall { headers, body: [json.as_bytes(), binary].concat().into() }.decode()
    }

    fn binary_input(name: &str, datatype: &str, size: usize) -> Value {
        let parameters = json!({"binary_data_size": size});
        json!({"name": name, "datatype": datatype, "shape": [1], "parameters": parameters})
    }

    #[test]
    fn binary_inputs_follow_in_order_unaligned_and_among_json_ones() {
        let inputs = [
            binary_input("a", "UINT8", 1),
            json!({"name": "b", "datatype": "BOOL", "shape": [1], "data": [true]}),
            binary_input("c", "INT32", 4),
        ];
        let (request, _) = decode(&json!({"inputs": inputs}), &[9, 1, 1, 0, 0]).unwrap();
        let expected = [
            ("a".into(), Tensor::new([1], vec![9u8]).unwrap()),
            ("b".into(), Tensor::new([1], vec![true]).unwrap()),
            ("c".into(), Tensor::new([1], vec![257i32]).unwrap()),
        ];
        assert_eq!(request.inputs, expected);
    }

    #[test]
    fn binary_sizes_must_add_up() {
        for (declared, sent, expected) in [
            (3, 3, "input \"x\": int32 of shape [1] needs 4 bytes, but 3"),
            (4, 2, "input \"x\": binary_data_size is 4, but only 2 bytes remain"),
            (4, 6, "2 bytes after the JSON belong to no input"),
        ] {
            let document = json!({"inputs": [binary_input("x", "INT32", declared)]});
            let error = decode(&document, &vec![0; sent]).unwrap_err().message;
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn unknown_keys_nulls_and_a_byte_order_mark_are_accepted() {
        let body = "\u{feff}{\"id\": null, \"outputs\": null, \"parameters\": {\"note\": [1]},
            \"model_name\": 1, \"inputs\": [{\"data\": [2], \"parameters\": null, \"shape\": [],
            \"datatype\": \"INT8\", \"name\": \"x\"}]}";
        let (request, _) =
            HttpCall { headers: HeaderMap::new(), body: body.into() }.decode().unwrap();
        assert_eq!(request.inputs, [("x".into(), Tensor::new([], vec![2i8]).unwrap())]);
    }

    #[test]
    fn a_bare_nan_is_explained() {
        let error = parse(br#"{"inputs": [{"data": [NaN]}]}"#).err().unwrap().message;
        assert!(error.ends_with("need their quotes"), "{error}");
    }

    #[tokio::test]
    async fn an_output_chooses_its_form_or_takes_the_default() {
        let document = json!({
            "id": "7",
            "inputs": [],
            "parameters": {"binary_data_output": true},
            "outputs": [{"name": "a", "parameters": {"binary_data": false}}, {"name": "b"}],
        });
        let (_, form) = decode(&document, &[]).unwrap();
        let tensor = Tensor::new([2], vec![1u8, 2]).unwrap();
        let outputs = vec![("a", tensor.clone()), ("b", tensor)];
        let response = Response { model_name: "m", model_version: "1", outputs };

        let (head, body) = HttpCall::encode(form, response).unwrap().into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        let (json, binary) =
            body.split_at(head.headers[JSON_LENGTH].to_str().unwrap().parse().unwrap());
        let expected = json!({"model_name": "m", "model_version": "1", "id": "7", "outputs": [
            {"name": "a", "datatype": "UINT8", "shape": [2], "data": [1, 2]},
            {"name": "b", "datatype": "UINT8", "shape": [2], "parameters": {"binary_data_size": 2}},
        ]});
        assert_eq!(serde_json::from_slice::<Value>(json).unwrap(), expected);
        assert_eq!(binary, [1, 2]);
    }
}
