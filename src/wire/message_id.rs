//! Where a message is stored in its topic.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Error, proto};

/// An entry, or one message of it. As text: `LEDGER:ENTRY` or `LEDGER:ENTRY:INDEX`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct MessageId {
    pub ledger: i64,
    pub entry: i64,
    pub batch_index: Option<u32>,
}

impl MessageId {
    pub const EARLIEST: Self = Self::new(-1, -1);
    pub const LATEST: Self = Self::new(i64::MAX, i64::MAX);

    #[inline]
    pub const fn new(ledger: i64, entry: i64) -> Self {
        Self { ledger, entry, batch_index: None }
    }

    #[inline]
    pub const fn in_batch(self, index: u32) -> Self {
        Self { batch_index: Some(index), ..self }
    }

    /// The id of the entry that holds this message.
    #[inline]
    pub const fn whole_entry(self) -> Self {
        Self::new(self.ledger, self.entry)
    }
}

impl From<MessageId> for proto::MessageIdData {
    fn from(id: MessageId) -> Self {
        let batch_index = id.batch_index.map(|index| index as i32);
        Self { ledger_id: id.ledger, entry_id: id.entry, batch_index, ..Self::default() }
    }
}

impl From<&proto::MessageIdData> for MessageId {
    fn from(id: &proto::MessageIdData) -> Self {
        Self { ledger: id.ledger_id, entry: id.entry_id, batch_index: id.batch_index().try_into().ok() }
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.ledger, self.entry)?;
        self.batch_index.map_or(Ok(()), |index| write!(out, ":{index}"))
    }
}

impl FromStr for MessageId {
    type Err = Error;

    /// Also as Pulsar's clients print it, with the partition in third place: `3:17:-1`, `3:17:0:2` or `(3,17,0,2)`.
    fn from_str(text: &str) -> Result<Self, Error> {
        let parts = text.trim().trim_start_matches('(').trim_end_matches(')').split([':', ',']);
        let numbers: Result<Vec<i64>, _> = parts.map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[ledger, entry] | &[ledger, entry, -1] | &[ledger, entry, _, -1]) => Ok(Self::new(ledger, entry)),
            Ok(&[ledger, entry, index @ 0..=0x7fff_ffff] | &[ledger, entry, _, index @ 0..=0x7fff_ffff]) => {
                Ok(Self::new(ledger, entry).in_batch(index as u32))
            }
            _ => Err(Error::InvalidMessageId(text.into())),
        }
    }
}

impl TryFrom<String> for MessageId {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl From<MessageId> for String {
    fn from(id: MessageId) -> Self {
        id.to_string()
    }
}
