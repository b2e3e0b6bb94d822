//! Tests of the real binary, as its users meet it.

mod commands;
mod grpc;
mod http;
mod lifecycle;
mod metrics;
mod repository;
mod support;
