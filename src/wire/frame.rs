//! Frames: `u32 size | u32 command size | command | entry`, big-endian. Only SEND and MESSAGE carry an entry.

use prost::Message;

use super::per_message::{AckHeader, DeliveryHeader, Receipt, SendHeader};
use super::{Command, Error, fields, proto};

/// The two sizes that start a frame.
pub(super) const PREFIX: usize = 8;

/// One frame, borrowed from a read buffer.
#[derive(Debug, Clone, Copy)]
pub struct Frame<'a> {
    command: &'a [u8],
    /// What follows the command; see [`super::Entry`].
    pub entry: &'a [u8],
}

/// A frame's command. Those that come once per message are read without allocating.
#[derive(Debug)]
pub enum Incoming<'a> {
    Send(SendHeader),
    Receipt(Receipt),
    Delivery(DeliveryHeader),
    Ack(AckHeader<'a>),
    Other(Box<Command>),
}

impl<'a> Frame<'a> {
    /// The whole size of the frame that `buffer` starts with, as soon as that is known.
    #[inline]
    pub fn announced_size(buffer: &[u8]) -> Option<usize> {
        buffer.first_chunk().map(|size| u32::from_be_bytes(*size) as usize + 4)
    }

    /// Takes the first frame off `buffer`, or leaves `buffer` alone if that frame is incomplete.
    #[inline]
    pub fn take(buffer: &mut &'a [u8], limit: usize) -> Result<Option<Self>, Error> {
        let Some(size) = Self::announced_size(buffer) else { return Ok(None) };
        if size > limit {
            return Err(Error::FrameTooLarge { size, limit });
        }
        let Some(frame) = buffer.split_off(..size) else { return Ok(None) };
        let Some((command, entry)) = split_sized(&frame[4..]) else { return Err(Error::Malformed("frame")) };
        Ok(Some(Self { command, entry }))
    }

    /// Reads the command in the cheapest form there is for it.
    #[inline]
    pub fn incoming(&self) -> Result<Incoming<'a>, Error> {
        let (mut kind, mut body) = (0, &[][..]);
        fields::for_each(self.command, |field, value| {
            if let fields::Value::Bytes(bytes) = value {
                (kind, body) = (field, bytes);
            }
            Ok(())
        })?;
        Ok(match u8::try_from(kind) {
            Ok(SendHeader::KIND) => Incoming::Send(SendHeader::read(body)?),
            Ok(Receipt::KIND) => Incoming::Receipt(Receipt::read(body)?),
            Ok(DeliveryHeader::KIND) => Incoming::Delivery(DeliveryHeader::read(body)?),
            Ok(AckHeader::KIND) => Incoming::Ack(AckHeader::read(body)?),
            _ => Incoming::Other(Box::new(self.command()?)),
        })
    }

    /// Reads the command in full.
    pub fn command(&self) -> Result<Command, Error> {
        let envelope = proto::Envelope::decode(self.command)?;
        envelope.command.ok_or(Error::UnknownCommand(envelope.kind))
    }
}

/// Splits `u32 size | that many bytes | rest`.
#[inline]
pub(super) fn split_sized(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (size, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*size) as usize)
}

/// Appends `u32 size | message`.
pub(super) fn write_sized(out: &mut Vec<u8>, message: &impl Message) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    message.encode_raw(out);
    let size = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

#[inline]
pub(super) fn prefix(command_size: usize, entry_size: usize) -> [u8; PREFIX] {
    (((4 + command_size + entry_size) as u64) << 32 | command_size as u64).to_be_bytes()
}

/// Appends the frame of a command that carries no entry.
pub fn write(out: &mut Vec<u8>, command: &Command) {
    write_before_entry(out, command, 0);
}

/// Appends a frame up to its entry, which the caller appends or sends next.
pub fn write_before_entry(out: &mut Vec<u8>, command: &Command, entry_size: usize) {
    let mut body = Vec::with_capacity(command.encoded_len());
    command.encode(&mut body);
    let kind = fields::varint(&mut &body[..]).expect("an encoded command starts with its tag") >> 3;
    let kind = proto::Envelope { kind: kind as u32, command: None };
    out.extend_from_slice(&prefix(kind.encoded_len() + body.len(), entry_size));
    kind.encode_raw(out);
    out.extend_from_slice(&body);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::wire::Entry;

    #[test]
    fn a_ping_is_the_bytes_that_pulsar_sends() {
        let mut out = Vec::new();
        write(&mut out, &Command::Ping(proto::Ping {}));
        assert_eq!(out, [0, 0, 0, 9, 0, 0, 0, 5, 8, 18, 0x92, 1, 0]);
    }

    #[test]
    fn an_oversized_frame_is_refused_from_its_first_bytes() {
        let refusal = Frame::take(&mut &[0x7f, 0, 0, 0][..], 1000).unwrap_err();
        assert_eq!(refusal, Error::FrameTooLarge { size: 0x7f00_0004, limit: 1000 });
    }

    proptest! {
        #[test]
        fn any_bytes_are_read_or_refused(command: Vec<u8>, entry: Vec<u8>, kind in 0u8..12) {
            let command = [&[kind << 3 | 2, command.len() as u8], &command[..]].concat();
            let bytes = [&prefix(command.len(), entry.len())[..], &command, &entry].concat();
            prop_assert!(Frame::take(&mut &bytes[..bytes.len() - 1], 1000).unwrap().is_none());
            let frame = Frame::take(&mut &bytes[..], 1000).unwrap().unwrap();
            prop_assert_eq!(frame.entry, &entry[..]);
            let _ = frame.incoming();
            let _ = Entry::parse(frame.entry).map(|entry| (entry.summary(), entry.messages()));
        }
    }
}
