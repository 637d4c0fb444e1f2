//! Which of a function's outputs came from which input.

use serde::{Deserialize, Serialize};

use crate::wire::MessageId;

/// `count` consecutive inputs gave one each of `count` consecutive outputs. An id with a batch index counts up within
/// its batch, and one without counts up by entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub input: MessageId,
    pub output: MessageId,
    pub count: u32,
}

impl Link {
    pub(super) fn join(pairs: impl IntoIterator<Item = (MessageId, MessageId)>) -> Vec<Self> {
        let mut links: Vec<Self> = Vec::new();
        for (input, output) in pairs {
            match links.last_mut() {
                Some(last) if last.pair(last.count) == (input, output) => last.count += 1,
                _ => links.push(Self { input, output, count: 1 }),
            }
        }
        links
    }

    pub(super) fn pair(&self, offset: u32) -> (MessageId, MessageId) {
        (advance(self.input, offset), advance(self.output, offset))
    }

    /// The outputs of `input`, which may be one message or a whole batch.
    pub fn outputs_of(&self, input: MessageId) -> impl Iterator<Item = MessageId> {
        let only = |offset: i64| offset..offset.saturating_add(1);
        let offsets = match (self.input.batch_index, input.batch_index) {
            _ if input.ledger != self.input.ledger => 0..0,
            (None, _) => only(input.entry.saturating_sub(self.input.entry)),
            _ if input.entry != self.input.entry => 0..0,
            (Some(first), Some(index)) => only(i64::from(index) - i64::from(first)),
            (Some(_), None) => 0..i64::MAX,
        };
        (offsets.start.max(0)..offsets.end.min(self.count.into())).map(|offset| self.pair(offset as u32).1)
    }
}

fn advance(id: MessageId, by: u32) -> MessageId {
    match id.batch_index {
        Some(index) => id.in_batch(index.saturating_add(by)),
        None => MessageId::new(id.ledger, id.entry.saturating_add(by.into())),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn id(number: u32, batched: bool) -> MessageId {
        if batched {
            MessageId::new(1, (number / 4).into()).in_batch(number % 4)
        } else {
            MessageId::new(1, number.into())
        }
    }

    proptest! {
        #[test]
        fn joining_keeps_every_pair(outputs in prop::collection::vec(0..3u32, 0..40), batched: (bool, bool)) {
            let inputs = outputs.iter().zip(0..).flat_map(|(&outputs, input)| (0..outputs).map(move |_| input));
            let pairs: Vec<_> = inputs.zip(0..).map(|(input, output)| (id(input, batched.0), id(output, batched.1))).collect();
            let links = Link::join(pairs.clone());
            for input in (0..44).map(|input| id(input, batched.0)).flat_map(|id| [id, id.whole_entry()]) {
                let found: Vec<_> = links.iter().flat_map(|link| link.outputs_of(input)).collect();
                let wanted = pairs.iter().filter(|pair| pair.0 == input || pair.0.whole_entry() == input);
                prop_assert_eq!(found, wanted.map(|pair| pair.1).collect::<Vec<_>>());
            }
        }
    }

    #[test]
    fn a_pass_through_is_one_link() {
        assert_eq!(Link::join((0..1000).map(|number| (id(number, false), id(number + 7, false)))).len(), 1);
    }
}
