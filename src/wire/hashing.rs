//! Key hashes, equal to the Java client's.

use serde::{Deserialize, Serialize};

/// How a key picks its partition.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
    strum::VariantNames,
)]
#[strum(ascii_case_insensitive)]
pub enum HashingScheme {
    JavaStringHash,
    #[serde(rename = "Murmur3_32Hash")]
    #[strum(serialize = "Murmur3_32Hash")]
    Murmur3,
}

impl HashingScheme {
    pub fn hash(self, key: &str) -> u32 {
        match self {
            Self::JavaStringHash => without_sign(
                key.encode_utf16().fold(0u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into())),
            ),
            Self::Murmur3 => murmur3(key.as_bytes()),
        }
    }

    pub fn partition(self, key: &str, partitions: u32) -> u32 {
        self.hash(key) % partitions.max(1)
    }
}

/// Murmur3, 32 bits, seed 0, with the sign bit cleared.
pub fn murmur3(bytes: &[u8]) -> u32 {
    without_sign(murmur3::murmur3_32_of_slice(bytes, 0))
}

fn without_sign(hash: u32) -> u32 {
    hash & i32::MAX as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_are_those_of_the_java_client() {
        assert_eq!(HashingScheme::Murmur3.hash("k1"), 2_110_152_746);
        assert_eq!(HashingScheme::JavaStringHash.hash("é"), 233);
        assert_eq!(HashingScheme::JavaStringHash.hash("😀"), 0xd83d * 31 + 0xde00);
    }
}
