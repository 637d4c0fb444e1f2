//! What bites in a change of settings, and what would break a guarantee.

use super::{BatchBuilder, FunctionProducer, Prediction, RoutingMode, Setting, Settings};

/// Below this many messages in an entry, waiting for a batch buys nothing.
const WORTHWHILE_BATCH: f64 = 1.5;
/// Growth in stored bytes that is worth a warning.
const NOTABLE_GROWTH: f64 = 1.5;

/// What a function guarantees.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Promises {
    /// It retains ordering or key ordering.
    pub ordered: bool,
    pub effectively_once: bool,
    pub at_most_once: bool,
}

/// A topic that a function writes to.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Output {
    pub topic: String,
    /// 0 if the topic is not partitioned.
    pub partitions: u32,
    pub persistent: bool,
    pub key_shared_subscriptions: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Review {
    pub warnings: Vec<String>,
    pub refusals: Vec<String>,
}

/// Reviews a change from `before` to `after` for one function. A `prediction` is about the first of its `outputs`.
pub fn review(
    before: &FunctionProducer,
    after: &Settings,
    promises: Promises,
    outputs: &[Output],
    prediction: Option<&Prediction>,
) -> Review {
    let case = Case { before, old: &before.settings.values, new: after, promises, outputs, prediction };
    let mut review = Review::default();
    case.routing(&mut review);
    case.batching(&mut review);
    case.queueing(&mut review);
    case.size(&mut review);
    review
}

struct Case<'a> {
    before: &'a FunctionProducer,
    old: &'a Settings,
    new: &'a Settings,
    promises: Promises,
    outputs: &'a [Output],
    prediction: Option<&'a Prediction>,
}

impl Case<'_> {
    fn changes(&self, setting: Setting) -> bool {
        self.old.get(setting) != self.new.get(setting)
    }

    /// Each output, with the prediction if that is about it.
    fn outputs(&self) -> impl Iterator<Item = (&Output, Option<&Prediction>)> {
        self.outputs.iter().enumerate().map(|(index, output)| (output, self.prediction.filter(|_| index == 0)))
    }

    fn routing(&self, review: &mut Review) {
        let partitioned = || self.outputs().filter(|(output, _)| output.partitions > 1);
        let Some((Output { topic, .. }, prediction)) = partitioned().next() else {
            for setting in
                [Setting::HashingScheme, Setting::MessageRoutingMode].into_iter().filter(|&it| self.changes(it))
            {
                review.warnings.push(format!("{setting} has no effect: the function writes to no partitioned topic"));
            }
            return;
        };
        let keeps_order = self.promises.ordered || self.promises.effectively_once;
        let instead = "pin its settings, or change them with `parkes functions update` once its output is consumed";
        if self.old.key_hash() != self.new.key_hash() {
            let share = prediction.and_then(|prediction| prediction.moved_keys);
            let keys = share.map_or("keys".to_owned(), |share| format!("{:.0}% of its keys", 100.0 * share));
            let moved = format!("{keys} would move to another partition of {topic}");
            if keeps_order {
                review.refusals.push(format!("{moved}, which breaks the order that it guarantees; {instead}"));
            } else {
                review.warnings.push(format!("{moved}, so a key's newer messages may be read before its older ones"));
            }
        }
        if self.changes(Setting::HashingScheme) && self.new.message_routing_mode == RoutingMode::CustomPartition {
            review.warnings.push("hashingScheme has no effect: CustomPartition always hashes keys with Murmur3".into());
        }
        if !self.changes(Setting::MessageRoutingMode) {
            return;
        }
        let spreads = self.old.message_routing_mode == RoutingMode::SinglePartition;
        // That recent messages all had keys can spare a warning, but is too little to rest a guarantee on.
        let may_be_keyless = |(_, prediction): &(_, Option<&Prediction>)| {
            (spreads && keeps_order) || prediction.is_none_or(|it| it.has_keyless)
        };
        let Some((Output { topic, .. }, _)) = partitioned().find(may_be_keyless) else { return };
        if spreads {
            let spread =
                format!("messages without a key would spread over the partitions of {topic}, and lose their order");
            if keeps_order {
                review.refusals.push(format!("{spread}; {instead}"))
            } else {
                review.warnings.push(spread)
            }
        } else if self.new.message_routing_mode == RoutingMode::SinglePartition {
            review.warnings.push(format!("messages without a key would all go to one partition of {topic}"));
        }
    }

    fn batching(&self, review: &mut Review) {
        let delay_changes = self.changes(Setting::BatchingMaxPublishDelay);
        if self.new.batching_disabled {
            if delay_changes {
                review.warnings.push("batchingMaxPublishDelay has no effect: batching is disabled".into());
            }
            return;
        }
        let (old_delay, delay) = (self.old.batching_max_publish_delay, self.new.batching_max_publish_delay);
        if !self.old.batching_disabled && delay <= old_delay {
            return;
        }
        if let Some(Prediction { then, messages_per_second, .. }) = self.prediction
            && then.messages_per_entry < WORTHWHILE_BATCH
        {
            review.warnings.push(format!(
                "a delay of {delay} ms buys no batching: at {messages_per_second:.1} messages/s an entry would hold {:.1}",
                then.messages_per_entry
            ));
        }
        if self.before.tuning.batch_builder == Some(BatchBuilder::KeyBased) {
            return;
        }
        // KEY_BASED is refused for an effectively-once function.
        let instead = if self.promises.effectively_once {
            "disable batching"
        } else {
            "set the function's batchBuilder to KEY_BASED"
        };
        let keyed = self.outputs().filter(|(_, prediction)| prediction.is_none_or(|it| it.moved_keys.is_some()));
        for (Output { topic, key_shared_subscriptions, .. }, _) in keyed {
            review.warnings.extend(key_shared_subscriptions.iter().map(|subscription| {
                format!(
                    "batches that mix keys would reach the Key_Shared subscription {subscription} on {topic}, which \
                     sends a whole batch to one consumer; {instead}"
                )
            }));
        }
    }

    fn queueing(&self, review: &mut Review) {
        if !self.changes(Setting::BlockIfQueueFullDisabled) {
            return;
        }
        if self.promises.effectively_once {
            review
                .warnings
                .push("blockIfQueueFullDisabled has no effect: an effectively-once function always waits".into());
        } else if self.new.block_if_queue_full_disabled {
            let then = if self.promises.at_most_once {
                "their output is lost"
            } else {
                "their input is processed again, side effects included"
            };
            review.warnings.push(format!("when the producer's queue is full, sends fail and {then}"));
        }
    }

    fn size(&self, review: &mut Review) {
        if self.changes(Setting::ChunkingEnabled) {
            let transient = self.outputs.iter().find(|output| !output.persistent);
            if let (Some(Output { topic, .. }), true) = (transient, self.new.chunking_enabled) {
                review.refusals.push(format!("chunking needs a persistent topic, and it writes to {topic}"));
            }
            if !self.new.chunking_enabled && self.prediction.is_some_and(|prediction| prediction.has_chunks) {
                review
                    .warnings
                    .push("its recent output has messages over the size limit, which fail without chunking".into());
            }
        }
        if let Some(Prediction { now, then, .. }) = self.prediction
            && then.bytes_per_message > NOTABLE_GROWTH * now.bytes_per_message
        {
            let times = then.bytes_per_message / now.bytes_per_message;
            review.warnings.push(format!("its output would take {times:.1} times the space"));
        }
    }
}
