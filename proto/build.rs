//! Generates the Rust code with protox, so that building needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=inference.proto");
    let descriptors = protox::compile(["inference.proto"], ["."])?;
    tonic_prost_build::configure()
        // `Bytes` shares the transport's buffer, where `Vec<u8>` would copy every tensor.
        .bytes(".")
        .compile_fds(descriptors)?;
    Ok(())
}
