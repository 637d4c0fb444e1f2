//! Schema compatibility and payload decoding. Pure logic: the broker keeps each topic's versions.

mod allowance;
mod avro;
mod compatibility;
mod decoder;
mod info;
mod key_value;
mod protobuf;
#[cfg(test)]
mod tests;

pub use allowance::Allowance;
pub use compatibility::Compatibility;
pub use decoder::Decoder;
pub use info::{SchemaInfo, SchemaType};
pub use key_value::KeyValueSchema;

/// Why a schema was refused, or a payload could not be read with it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SchemaError {
    #[error("invalid schema definition: {0}")]
    Invalid(String),
    #[error("incompatible schema: {0}")]
    Incompatible(String),
    #[error("the payload does not match its schema: {0}")]
    Undecodable(String),
    #[error(
        "the entry decodes to over {} MiB; a message of a batch may decode if it is shown alone",
        allowance::MAX_DECODED_MIB
    )]
    TooLarge,
}

impl SchemaError {
    fn invalid(cause: impl ToString) -> Self {
        Self::Invalid(cause.to_string())
    }

    fn undecodable(cause: impl ToString) -> Self {
        Self::Undecodable(cause.to_string())
    }
}

type Result<T, E = SchemaError> = std::result::Result<T, E>;

/// How deeply types, and the values of a payload, may nest.
const MAX_DEPTH: usize = 100;

/// Binary data as JSON: hex, as `0x…`.
fn binary_value(bytes: &[u8]) -> serde_json::Value {
    format!("0x{}", hex::encode(bytes)).into()
}

/// Splits `length` bytes off the front of `input`.
fn take<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    input.split_off(..length).ok_or_else(|| SchemaError::undecodable("it ends too early"))
}

fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N]> {
    take(input, N)?.try_into().map_err(SchemaError::undecodable)
}
