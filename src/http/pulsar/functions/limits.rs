//! What an update on a stock cluster cannot do, and what it does besides.

use super::registry::Live;
use crate::defaults::{CompressionType, Review, Setting, Settings};

pub const FORWARDING: &str = "any update turns its forwardSourceMessageProperty: false back on, for good";

pub fn review(live: &Live, after: &Settings, accept_forwarding: bool) -> Review {
    let function = &live.view.function;
    let changes = after.changed_from(&function.producer.settings.values);
    let mut review = Review::default();
    let take_over = "`parkes functions update` takes it over";
    for &setting in &live.drifted {
        match changes.get(setting) {
            Some(_) => review.refusals.push(format!("{}, and is not overwritten; {take_over}", live.drift(setting))),
            None => review.warnings.push(format!("{}, and stays", live.drift(setting))),
        }
    }
    for (setting, _) in changes.iter().filter(|&(setting, _)| !live.stock.applies(setting)) {
        let instead = format!("leave it out, pin {setting}, or run it with `parkes functions localrun`");
        review.refusals.push(format!("{}; {instead}", live.stock.refusal(setting)));
    }
    if changes.is_empty() || !review.refusals.is_empty() {
        return review;
    }

    match (live.would_start_forwarding(), accept_forwarding) {
        (true, false) => {
            review.refusals.push(format!("{FORWARDING}; give --accept-property-forwarding to accept that"))
        }
        (true, true) => review.warnings.push(FORWARDING.into()),
        (false, _) => {}
    }
    let pause = if function.config.keeps_key_order() { "about a second" } else { "briefly" };
    review.warnings.push(match function.stopped {
        true => "Pulsar replaces its producerConfig whole; it stays stopped".into(),
        false => format!(
            "Pulsar replaces its producerConfig whole and restarts every instance: output pauses {pause}, a few \
             messages may go out twice, and its counters start from zero"
        ),
    });
    let least = live.stock.uncompressed_up_to();
    let bears_on_compression =
        changes.get(Setting::CompressionType).or(changes.get(Setting::BatchingDisabled)).is_some();
    if least > 0 && bears_on_compression && after.compression_type != CompressionType::None {
        review.warnings.push(format!("Pulsar leaves entries of up to {} KiB uncompressed", least / 1024));
    }
    review
}
