//! LZ4 at rest. Stored form: a format byte, then the input itself or its size and one LZ4 block.

use super::{MAX_BYTES, Processor};

const AS_IS: u8 = 0;
const BLOCK: u8 = 1;

/// An LZ4 block never expands further than this.
const MAX_RATIO: usize = 255;

pub struct Lz4;

impl Lz4 {
    pub const NAME: &str = "lz4";
}

impl Processor for Lz4 {
    fn encode(&self, plain: &[u8]) -> Result<Vec<u8>, String> {
        if plain.len() > MAX_BYTES {
            return Err(format!("{} bytes is over the limit of {MAX_BYTES}", plain.len()));
        }
        let block = lz4_flex::block::compress_prepend_size(plain);
        Ok(if block.len() < plain.len() { [&[BLOCK], &block[..]].concat() } else { [&[AS_IS], plain].concat() })
    }

    fn decode(&self, stored: &[u8]) -> Result<Vec<u8>, String> {
        let damaged = |error| format!("it is damaged ({error})");
        match stored.split_first() {
            Some((&AS_IS, plain)) => Ok(plain.to_vec()),
            Some((&BLOCK, sized)) => {
                let (size, block) = lz4_flex::block::uncompressed_size(sized).map_err(damaged)?;
                if size > MAX_BYTES.min(block.len().saturating_mul(MAX_RATIO)) {
                    return Err(format!("it is damaged ({} bytes claim to hold {size})", block.len()));
                }
                let plain = lz4_flex::block::decompress(block, size).map_err(damaged)?;
                if plain.len() != size {
                    return Err(format!("it is damaged (it holds {} bytes, not {size})", plain.len()));
                }
                Ok(plain)
            }
            Some((format, _)) => Err(format!("it has format {format}, which needs a newer Parkes")),
            None => Err("it is empty".to_owned()),
        }
    }
}
