//! The broker's promises, through the real binary.

mod crashes;
mod data_folder;
mod formats;

use crate::support::Parkes;

#[test]
fn completions_and_man_pages_know_the_commands() {
    let parkes = Parkes::stopped();
    assert!(parkes.run(&["completions", "bash"]).success().contains("--precedence"));
    parkes.run(&["man", parkes.scratch().to_str().unwrap()]).success();
    assert!(std::fs::read_to_string(parkes.scratch().join("parkes-rollout.1")).unwrap().contains("canary"));
}

impl Parkes {
    fn produce_lines(&self, topic: &str, lines: &str) {
        self.run_with_input(&["produce", topic], lines.as_bytes()).success();
    }

    fn consume_lines(&self, topic: &str, subscription: &str, count: usize) -> String {
        let count = count.to_string();
        self.run(&["consume", topic, "-s", subscription, "--subscription-position", "Earliest", "-n", &count]).success()
    }
}
