//! The Open Inference Protocol's gRPC messages, client and server, generated from
//! `inference.proto`.

#![allow(missing_docs, reason = "the generator leaves its modules undocumented")]

tonic::include_proto!("inference");
