//! SEND, SEND_RECEIPT, MESSAGE and ACK, read and written without allocating.

use super::fields::Value::{Bytes, Number};
use super::fields::{self, Small};
use super::{Command, Error, MessageId, frame, proto};

#[inline(always)]
fn write_frame(out: &mut Vec<u8>, kind: u8, entry_size: usize, body: impl FnOnce(&mut Small)) {
    let mut small = Small::after(frame::PREFIX);
    small.number(1, kind.into());
    small.nested(kind, body);
    let bytes = small.bytes();
    let prefix = frame::prefix(bytes.len() - frame::PREFIX, entry_size);
    bytes[..frame::PREFIX].copy_from_slice(&prefix);
    out.extend_from_slice(bytes);
}

#[inline(always)]
fn write_id(small: &mut Small, field: u8, id: MessageId, partition: Option<u32>) {
    small.nested(field, |small| {
        small.number(1, id.ledger as u64);
        small.number(2, id.entry as u64);
        if let Some(partition) = partition {
            small.number(3, partition.into());
        }
    });
}

/// Reads an entry's id, and appends its ack set to `ack_set`.
#[inline(always)]
fn read_id(bytes: &[u8], ack_set: &mut Vec<i64>) -> Result<(MessageId, Option<u32>), Error> {
    let (mut id, mut partition) = (MessageId::EARLIEST, None);
    fields::for_each(bytes, |field, value| {
        match (field, value) {
            (1, Number(ledger)) => id.ledger = ledger as i64,
            (2, Number(entry)) => id.entry = entry as i64,
            (3, Number(number)) => partition = u32::try_from(number as i32).ok(),
            (5, value) => fields::push_repeated(ack_set, value)?,
            _ => {}
        }
        Ok(())
    })?;
    Ok((id, partition))
}

/// SEND.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SendHeader {
    pub producer_id: u64,
    pub sequence_id: i64,
    pub highest_sequence_id: Option<i64>,
    pub messages: u32,
    pub is_chunk: bool,
    /// Read only: Parkes never sends in a transaction.
    pub in_transaction: bool,
}

impl SendHeader {
    pub(super) const KIND: u8 = 6;

    #[inline]
    pub(super) fn read(bytes: &[u8]) -> Result<Self, Error> {
        let mut send = Self { messages: 1, ..Self::default() };
        fields::for_each(bytes, |field, value| {
            match (field, value) {
                (1, Number(id)) => send.producer_id = id,
                (2, Number(id)) => send.sequence_id = id as i64,
                (3, Number(messages)) => send.messages = messages as u32,
                (4 | 5, _) => send.in_transaction = true,
                (6, Number(id)) => send.highest_sequence_id = Some(id as i64),
                (7, Number(flag)) => send.is_chunk = flag != 0,
                _ => {}
            }
            Ok(())
        })?;
        Ok(send)
    }

    /// Appends the frame up to its entry, which the caller appends or sends next.
    #[inline]
    pub fn write_before_entry(&self, out: &mut Vec<u8>, entry_size: usize) {
        write_frame(out, Self::KIND, entry_size, |small| {
            small.number(1, self.producer_id);
            small.number(2, self.sequence_id as u64);
            if self.messages != 1 {
                small.number(3, self.messages.into());
            }
            if let Some(highest) = self.highest_sequence_id {
                small.number(6, highest as u64);
            }
            if self.is_chunk {
                small.number(7, 1);
            }
        });
    }
}

/// SEND_RECEIPT.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Receipt {
    pub producer_id: u64,
    pub sequence_id: i64,
    /// -1 when the send had none.
    pub highest_sequence_id: i64,
    /// [`MessageId::EARLIEST`] for a duplicate.
    pub id: MessageId,
}

impl Receipt {
    pub(super) const KIND: u8 = 7;

    #[inline]
    pub(super) fn read(bytes: &[u8]) -> Result<Self, Error> {
        let mut receipt = Self { producer_id: 0, sequence_id: 0, highest_sequence_id: -1, id: MessageId::EARLIEST };
        fields::for_each(bytes, |field, value| {
            match (field, value) {
                (1, Number(id)) => receipt.producer_id = id,
                (2, Number(id)) => receipt.sequence_id = id as i64,
                (3, Bytes(id)) => receipt.id = read_id(id, &mut Vec::new())?.0,
                (4, Number(id)) => receipt.highest_sequence_id = id as i64,
                _ => {}
            }
            Ok(())
        })?;
        Ok(receipt)
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        write_frame(out, Self::KIND, 0, |small| {
            small.number(1, self.producer_id);
            small.number(2, self.sequence_id as u64);
            write_id(small, 3, self.id, None);
            small.number(4, self.highest_sequence_id as u64);
        });
    }
}

/// MESSAGE.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeliveryHeader {
    pub consumer_id: u64,
    pub id: MessageId,
    pub partition: Option<u32>,
    pub redelivery_count: u32,
    /// For a partly acked batch, a set bit for each message that is still unacked. Otherwise empty.
    pub ack_set: Vec<i64>,
    pub consumer_epoch: Option<u64>,
}

impl DeliveryHeader {
    pub(super) const KIND: u8 = 9;

    #[inline]
    pub fn new(consumer_id: u64, id: MessageId) -> Self {
        Self { consumer_id, id, partition: None, redelivery_count: 0, ack_set: Vec::new(), consumer_epoch: None }
    }

    #[inline]
    pub(super) fn read(bytes: &[u8]) -> Result<Self, Error> {
        let mut delivery = Self::new(0, MessageId::EARLIEST);
        fields::for_each(bytes, |field, value| {
            match (field, value) {
                (1, Number(id)) => delivery.consumer_id = id,
                (2, Bytes(id)) => (delivery.id, delivery.partition) = read_id(id, &mut Vec::new())?,
                (3, Number(count)) => delivery.redelivery_count = count as u32,
                (4, value) => fields::push_repeated(&mut delivery.ack_set, value)?,
                (5, Number(epoch)) => delivery.consumer_epoch = Some(epoch),
                _ => {}
            }
            Ok(())
        })?;
        Ok(delivery)
    }

    /// Appends the frame up to its entry, which the caller appends or sends next.
    #[inline]
    pub fn write_before_entry(&self, out: &mut Vec<u8>, entry_size: usize) {
        if !self.ack_set.is_empty() {
            return frame::write_before_entry(out, &Command::Delivery(self.to_proto()), entry_size);
        }
        write_frame(out, Self::KIND, entry_size, |small| {
            small.number(1, self.consumer_id);
            write_id(small, 2, self.id, self.partition);
            if self.redelivery_count > 0 {
                small.number(3, self.redelivery_count.into());
            }
            if let Some(epoch) = self.consumer_epoch {
                small.number(5, epoch);
            }
        });
    }

    fn to_proto(&self) -> proto::Delivery {
        proto::Delivery {
            consumer_id: self.consumer_id,
            message_id: proto::MessageIdData { partition: self.partition.map(|index| index as i32), ..self.id.into() },
            redelivery_count: Some(self.redelivery_count).filter(|count| *count > 0),
            ack_set: self.ack_set.clone(),
            consumer_epoch: self.consumer_epoch,
        }
    }
}

/// ACK, with its ids left in the read buffer.
#[derive(Debug, Clone, Copy, Default)]
pub struct AckHeader<'a> {
    pub consumer_id: u64,
    pub cumulative: bool,
    /// Present when the client wants an ack receipt.
    pub request_id: Option<u64>,
    pub in_transaction: bool,
    body: &'a [u8],
}

impl<'a> AckHeader<'a> {
    pub(super) const KIND: u8 = 10;

    pub(super) fn read(body: &'a [u8]) -> Result<Self, Error> {
        let mut ack = Self { body, ..Self::default() };
        fields::for_each(body, |field, value| {
            match (field, value) {
                (1, Number(id)) => ack.consumer_id = id,
                (2, Number(kind)) => ack.cumulative = kind == proto::ack::AckType::Cumulative as u64,
                (6 | 7, _) => ack.in_transaction = true,
                (8, Number(id)) => ack.request_id = Some(id),
                _ => {}
            }
            Ok(())
        })?;
        Ok(ack)
    }

    /// Calls `visit` with each id and its ack set, which is empty when the whole entry is acked.
    #[inline]
    pub fn for_each_id(&self, mut visit: impl FnMut(MessageId, &[i64])) -> Result<(), Error> {
        let mut ack_set = Vec::new();
        fields::for_each(self.body, |field, value| {
            if let (3, Bytes(id)) = (field, value) {
                ack_set.clear();
                let (id, _) = read_id(id, &mut ack_set)?;
                visit(id, &ack_set);
            }
            Ok(())
        })
    }
}

/// Appends one individual ACK for whole entries. Other acks go through [`frame::write`].
pub fn write_ack(
    out: &mut Vec<u8>,
    consumer_id: u64,
    ids: impl IntoIterator<Item = MessageId>,
    request_id: Option<u64>,
) {
    let mut head = Small::after(0);
    head.number(1, consumer_id);
    head.number(2, proto::ack::AckType::Individual as u64);
    let mut body = head.bytes().to_vec();
    for id in ids {
        let mut small = Small::after(0);
        write_id(&mut small, 3, id, None);
        body.extend_from_slice(small.bytes());
    }
    if let Some(request_id) = request_id {
        prost::encoding::uint64::encode(8, &request_id, &mut body);
    }
    let kind = u32::from(AckHeader::KIND);
    out.extend_from_slice(&frame::prefix(2 + prost::encoding::bytes::encoded_len(kind, &body), 0));
    prost::encoding::uint32::encode(1, &kind, out);
    prost::encoding::bytes::encode(kind, &body, out);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::wire::frame::{Frame, Incoming};

    fn by_prost(command: Command) -> Vec<u8> {
        let mut out = Vec::new();
        frame::write(&mut out, &command);
        out
    }

    fn read(mut bytes: &[u8]) -> Incoming<'_> {
        Frame::take(&mut bytes, usize::MAX).unwrap().unwrap().incoming().unwrap()
    }

    proptest! {
        #[test]
        fn sends_match_prost(producer_id: u64, sequence_id: i64, highest_sequence_id: Option<i64>, messages in 2..9999) {
            let send = SendHeader {
                producer_id, sequence_id, highest_sequence_id, messages: messages as u32, is_chunk: true, in_transaction: false,
            };
            let mut out = Vec::new();
            send.write_before_entry(&mut out, 0);
            prop_assert_eq!(&out, &by_prost(Command::Send(proto::Send {
                producer_id, sequence_id, highest_sequence_id, num_messages: Some(messages), is_chunk: Some(true),
                ..Default::default()
            })));
            prop_assert!(matches!(read(&out), Incoming::Send(read) if read == send));
        }

        #[test]
        fn receipts_match_prost(producer_id: u64, sequence_id: i64, highest_sequence_id: i64, ledger: i64, entry: i64) {
            let receipt = Receipt { producer_id, sequence_id, highest_sequence_id, id: MessageId::new(ledger, entry) };
            let mut out = Vec::new();
            receipt.write(&mut out);
            prop_assert_eq!(&out, &by_prost(Command::SendReceipt(proto::SendReceipt {
                producer_id, sequence_id, message_id: Some(receipt.id.into()), highest_sequence_id: Some(highest_sequence_id),
            })));
            prop_assert!(matches!(read(&out), Incoming::Receipt(read) if read == receipt));
        }

        #[test]
        fn deliveries_match_prost(
            consumer_id: u64, id: (i64, i64), partition: Option<u16>, redelivery_count: u32, consumer_epoch: Option<u64>,
            ack_set in prop::collection::vec(any::<i64>(), 0..2),
        ) {
            let (id, partition) = (MessageId::new(id.0, id.1), partition.map(u32::from));
            let delivery = DeliveryHeader { consumer_id, id, partition, redelivery_count, ack_set, consumer_epoch };
            let mut out = Vec::new();
            delivery.write_before_entry(&mut out, 0);
            prop_assert_eq!(&out, &by_prost(Command::Delivery(delivery.to_proto())));
            prop_assert!(matches!(read(&out), Incoming::Delivery(read) if read == delivery));
        }

        #[test]
        fn acks_match_prost(consumer_id: u64, ids: Vec<(i64, i64)>, request_id: Option<u64>) {
            let ids: Vec<_> = ids.into_iter().map(|(ledger, entry)| MessageId::new(ledger, entry)).collect();
            let mut out = Vec::new();
            write_ack(&mut out, consumer_id, ids.clone(), request_id);
            prop_assert_eq!(&out, &by_prost(Command::Ack(proto::Ack {
                consumer_id, request_id, message_id: ids.iter().map(|id| (*id).into()).collect(), ..Default::default()
            })));
            let Incoming::Ack(ack) = read(&out) else { panic!("not an ack") };
            let mut read_ids = Vec::new();
            ack.for_each_id(|id, _| read_ids.push(id)).unwrap();
            prop_assert_eq!((ack.consumer_id, ack.request_id, read_ids), (consumer_id, request_id, ids));
        }
    }
}
