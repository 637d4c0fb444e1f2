//! The broker's promises, through the real binary.

mod crashes;
mod data_folder;
mod formats;

use reqwest::Method;

use crate::support::Parkes;

#[tokio::test]
async fn a_setting_changed_while_running_applies_and_survives_a_restart() {
    let mut parkes = Parkes::start();
    let status = async |parkes: &Parkes, method, path: &str| {
        let request = parkes.request(method, &format!("/admin/v2/brokers/configuration/{path}"));
        request.send().await.unwrap().status().as_u16()
    };
    assert_eq!(status(&parkes, Method::POST, "clusterName/other").await, 412);
    assert_eq!(status(&parkes, Method::POST, "allowAutoTopicCreation/perhaps").await, 412);
    assert_eq!(status(&parkes, Method::POST, "allowAutoTopicCreation/False").await, 204);
    parkes.restart();
    parkes.run_with_input(&["produce", "new"], b"x\n").failure(1, "not found");
    assert_eq!(status(&parkes, Method::DELETE, "allowAutoTopicCreation").await, 204);
    parkes.produce_lines("new", "x\n");
}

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
