//! The five codecs, in the forms that Pulsar's clients exchange: raw LZ4 and Snappy blocks, zlib and zstd streams.

use std::borrow::Cow;
use std::io::Read;

use super::{CompressionType, Error};

/// A payload that declares more than this is refused before anything is allocated for it.
pub const MAX_UNCOMPRESSED_SIZE: usize = 512 * 1024 * 1024;
/// The level that Pulsar's clients use.
const ZSTD_LEVEL: i32 = 3;

/// # Panics
/// If `bytes` is 4 GiB or more, which the protocol cannot describe.
pub fn compress(codec: CompressionType, bytes: &[u8]) -> Cow<'_, [u8]> {
    let compressed = match codec {
        CompressionType::None => return bytes.into(),
        CompressionType::Lz4 => Ok(lz4_flex::block::compress(bytes)),
        CompressionType::Zlib => {
            let mut out = Vec::new();
            flate2::bufread::ZlibEncoder::new(bytes, flate2::Compression::default()).read_to_end(&mut out).map(|_| out)
        }
        CompressionType::Zstd => zstd::bulk::compress(bytes, ZSTD_LEVEL),
        CompressionType::Snappy => snap::raw::Encoder::new().compress_vec(bytes).map_err(Into::into),
    };
    compressed.expect("compressing into memory does not fail").into()
}

/// Restores a payload of `size` bytes, the entry's `uncompressed_size`.
pub fn decompress(codec: CompressionType, bytes: &[u8], size: usize) -> Result<Cow<'_, [u8]>, Error> {
    if codec == CompressionType::None {
        return Ok(bytes.into());
    }
    if size > MAX_UNCOMPRESSED_SIZE {
        return Err(Error::Decompression(format!(
            "it declares {size} bytes, over the limit of {MAX_UNCOMPRESSED_SIZE}"
        )));
    }
    let mut out = vec![0; size];
    let written = match codec {
        CompressionType::Lz4 => lz4_flex::block::decompress_into(bytes, &mut out).map_err(failed)?,
        // Java never finishes its zlib stream, so stop at the declared size.
        CompressionType::Zlib => {
            flate2::bufread::ZlibDecoder::new(bytes).read_exact(&mut out).map(|()| size).map_err(failed)?
        }
        CompressionType::Zstd => zstd::bulk::decompress_to_buffer(bytes, &mut out).map_err(failed)?,
        CompressionType::Snappy | CompressionType::None => {
            snap::raw::Decoder::new().decompress(bytes, &mut out).map_err(failed)?
        }
    };
    if written != size {
        return Err(Error::Decompression(format!("it declares {size} bytes and holds {written}")));
    }
    Ok(out.into())
}

fn failed(error: impl ToString) -> Error {
    Error::Decompression(error.to_string())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn every_codec_restores_its_input_and_checks_the_size(bytes: Vec<u8>, codec in 1..5) {
            let codec = CompressionType::try_from(codec).unwrap();
            let compressed = compress(codec, &bytes);
            prop_assert_eq!(&*decompress(codec, &compressed, bytes.len()).unwrap(), &bytes[..]);
            prop_assert!(decompress(codec, &compressed, bytes.len() + 1).is_err());
        }
    }

    #[test]
    fn an_unfinished_zlib_stream_is_read() {
        let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(b"as Java writes it").unwrap();
        encoder.flush().unwrap();
        assert_eq!(&*decompress(CompressionType::Zlib, encoder.get_ref(), 17).unwrap(), b"as Java writes it");
    }
}
