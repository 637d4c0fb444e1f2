//! A bound on what payloads decode to. Their size is none: nulls take no bytes, and names come from the schema.

use std::io;

use serde_json::ser::Formatter;

use super::{Result, SchemaError};

pub(super) const MAX_DECODED_MIB: usize = 64;
/// About what a value takes in memory, apart from its text.
const VALUE_BYTES: usize = 64;

/// The bytes that are left for decoded values. The messages of one entry share one.
#[derive(Debug)]
pub struct Allowance(usize);

impl Default for Allowance {
    fn default() -> Self {
        Self(MAX_DECODED_MIB << 20)
    }
}

impl Allowance {
    pub(super) fn spend(&mut self, bytes: usize) -> Result<()> {
        self.0 = self.0.checked_sub(bytes).ok_or(SchemaError::TooLarge)?;
        Ok(())
    }

    pub(super) fn spend_value(&mut self) -> Result<()> {
        self.spend(VALUE_BYTES)
    }

    /// For a library's parser, which cannot be stopped halfway and whose work grows with its input alone.
    pub(super) fn spend_parsed(&mut self, input: &[u8]) -> Result<()> {
        self.spend(4 * input.len())
    }
}

/// Measures a value as it is serialized, and stops that once it is too large.
impl Formatter for &mut Allowance {
    fn begin_array_value<W: ?Sized + io::Write>(&mut self, _: &mut W, _: bool) -> io::Result<()> {
        self.spend_value().map_err(io::Error::other)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, _: &mut W) -> io::Result<()> {
        self.spend_value().map_err(io::Error::other)
    }

    fn write_string_fragment<W: ?Sized + io::Write>(&mut self, _: &mut W, text: &str) -> io::Result<()> {
        self.spend(text.len()).map_err(io::Error::other)
    }
}
