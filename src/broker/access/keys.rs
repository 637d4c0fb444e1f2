//! Reads a key from wherever Pulsar's settings may say that it is.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;

const MAX_KEY_BYTES: u64 = 4 << 20;

/// `place` is a `file:` or `data:` URL, a path from `folder`, or base64. An error never repeats what may be the key.
pub fn read_key(place: &str, folder: &Path) -> Result<Vec<u8>, String> {
    if let Some((kind, data)) = place.strip_prefix("data:").and_then(|rest| rest.split_once(',')) {
        return match kind.ends_with(";base64") {
            true => BASE64_STANDARD.decode(data).map_err(|_| "the data: URL is not valid base64".into()),
            false => Ok(percent_decode_str(data).collect()),
        };
    }
    if let Some(path) = place.strip_prefix("file://").or(place.strip_prefix("file:")) {
        return read(&folder.join(&*percent_decode_str(path).decode_utf8_lossy()));
    }
    if folder.join(place).exists() {
        return read(&folder.join(place));
    }
    // A mistyped path can be valid base64, and would make a key that anyone can guess.
    let decoded = BASE64_STANDARD.decode(place).ok().filter(|_| !place.starts_with('/'));
    decoded.ok_or_else(|| "there is no such file; write file:///PATH or data:;base64,KEY".into())
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_KEY_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(size) if size as u64 > MAX_KEY_BYTES => Err(format!("{} is over the limit of 4 MiB", path.display())),
        Ok(_) => Ok(bytes),
        Err(cause) => Err(format!("cannot read {}: {cause}", path.display())),
    }
}
