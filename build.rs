//! Compiles every file in `proto/`, with no need for `protoc`.

use std::{error::Error, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = fs::read_dir("proto")?.map(|file| Ok(file?.path())).collect::<std::io::Result<Vec<_>>>()?;
    let mut config = prost_build::Config::new();
    for name in ["CompressionType", "AccessMode", "Subscribe.SubType"] {
        config.type_attribute(format!(".pulsar.{name}"), "#[derive(serde::Serialize, serde::Deserialize)]");
    }
    config.type_attribute(".pulsar.CompressionType", r#"#[serde(rename_all = "UPPERCASE")]"#);
    config.field_attribute(".pulsar.Subscribe.SubType.KeyShared", r#"#[serde(rename = "Key_Shared")]"#);
    config.compile_fds(protox::compile(files, ["proto"])?)?;
    Ok(())
}
