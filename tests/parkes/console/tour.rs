//! One walk through every screen of the demo. The keystroke test, the snapshots and the screenshots all take it.

use std::path::PathBuf;

use super::picture;
use super::terminal::{ANY_PORTS, LARGE, SMALL, Terminal, command, pause};
use crate::support::{Parkes, size_from_env};

pub struct Stop {
    /// Empty for a step on the way.
    pub name: &'static str,
    pub keys: String,
    pub shows: &'static str,
}

/// The rollout is watched for `watch`; "0s" leaves no gate that a busy machine could fail.
pub fn stops(watch: &str) -> Vec<Stop> {
    let stops = [
        ("", "1", "key_blocked"),
        ("subscriptions", "enter", "held by billing-"),
        ("consumers", "enter", "not acking"),
        ("", "esc p", "\"mallory\""),
        ("topics", "3", "valid-scores"),
        ("namespaces", "N", "Tenant of"),
        ("", "down enter", "Last entry"),
        ("producers", "9", "game-server"),
        ("connections", "0", "ADDRESS"),
        ("traffic", "2", "batch of |not batched"),
        ("filter", "/ kind space == space message_", "message_produced"),
        ("", "p tab and space topic space == space scores", "== scores"),
        ("", "enter", "╭ produced  scores"),
        ("", "up up up up up up up up up up", "frozen"),
        ("message", "enter", "Payload 1 of"),
        ("hex", "right x", "0000  7b 22"),
        ("journey", "t", "Where it stands"),
        ("", "2 esc 4", "top-players"),
        ("functions", "", "Last error|Own settings"),
        ("function", "enter", "RESTARTS"),
        ("function-errors", "tab", "instance 0"),
        ("", "esc down down down down down", "EFFECTIVELY_ONCE"),
        ("function-log", "enter tab tab", "Nothing is logged"),
        ("function-state", "tab", "ada-1"),
        ("function-config", "tab", "Merged producer config"),
        ("", "5", "CLUSTER DEFAULT"),
        ("defaults", "down down down right right", "3 of 4 functions would change"),
        ("", "a", "3 functions to change"),
        ("plan", &format!("w {watch} enter r Write space fewer space bytes enter right"), "Write fewer bytes"),
        ("confirm", "a", "Roll out to 3 functions?"),
        ("rollout", "y", "Done, as revision 5"),
        ("history", "6", "Revision 5"),
        ("rollback", "u", "ZSTD → LZ4"),
        ("overview", "1", "key_blocked"),
        ("commands", ": ro", "The latest rollout"),
        ("help", "esc ?", "keys.yml"),
    ];
    stops.into_iter().map(|(name, keys, shows)| Stop { name, keys: keys.into(), shows }).collect()
}

impl Stop {
    /// `|` separates alternatives.
    pub fn is_reached(&self, screen: &str) -> bool {
        self.shows.split('|').any(|text| screen.contains(text))
    }

    fn visit(&self, console: &mut Terminal) {
        console.press(&self.keys).wait_until(self.shows, |screen| self.is_reached(screen));
    }
}

pub fn demo(parkes: &Parkes, size: (u16, u16)) -> Terminal {
    let mut console = Terminal::run(command(parkes, &[&["demo"], &ANY_PORTS[..]].concat()), size);
    console.expect("Game scores flow");
    console
}

#[test]
fn every_screen_of_the_demo_is_reached_by_keys() {
    let parkes = Parkes::stopped();
    let mut console = demo(&parkes, SMALL);
    stops("0s").iter().for_each(|stop| stop.visit(&mut console));
    console.press("q");
    assert_eq!(console.exit_code(), 0);
}

/// `screenshots/regenerate` runs this.
#[test]
#[ignore = "takes minutes, and writes pictures"]
fn screenshots() {
    let folder =
        PathBuf::from(std::env::var_os("PARKES_PICTURES").expect("PARKES_PICTURES names the folder to write to"));
    let size =
        (size_from_env("PARKES_COLUMNS", LARGE.0.into()) as u16, size_from_env("PARKES_ROWS", LARGE.1.into()) as u16);
    let parkes = Parkes::stopped();
    let mut console = demo(&parkes, size);
    // Time for a screen's charts to fill.
    let warm_up = size_from_env("PARKES_WARM_UP_SECONDS", 30) as f64;
    for stop in stops("4s") {
        stop.visit(&mut console);
        if !stop.name.is_empty() {
            pause(if ["subscriptions", "functions", "rollout"].contains(&stop.name) { warm_up } else { 0.3 });
            std::fs::write(folder.join(format!("{}.svg", stop.name)), picture::svg(&console.screen())).unwrap();
        }
    }
}
