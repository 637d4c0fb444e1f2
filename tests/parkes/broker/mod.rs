//! The broker's promises, through the real binary.

mod crashes;
mod data_folder;

use crate::support::Parkes;

impl Parkes {
    fn produce_lines(&self, topic: &str, lines: &str) {
        self.run_with_input(&["produce", topic], lines.as_bytes()).success();
    }

    fn consume_lines(&self, topic: &str, subscription: &str, count: usize) -> String {
        let count = count.to_string();
        self.run(&["consume", topic, "-s", subscription, "--subscription-position", "Earliest", "-n", &count]).success()
    }
}
