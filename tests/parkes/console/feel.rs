//! How the console treats the terminal, and the operator's own set-up.

use std::fs;

use parkes::{console, control, http};
use portable_pty::CommandBuilder;
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

use super::terminal::{ANY_PORTS, LARGE, SMALL, Terminal, command};
use crate::support::{Parkes, eventually};

fn with_topic(topic: &str, payload: &str) -> Parkes {
    let parkes = Parkes::start();
    parkes.run_with_input(&["produce", topic, "--url", &parkes.service_url], payload.as_bytes()).success();
    parkes
}

#[test]
fn without_a_terminal_it_points_to_serve_and_starts_nothing() {
    let parkes = Parkes::stopped();
    parkes.run(&[]).failure(1, "parkes serve");
    parkes.run(&["demo"]).failure(1, "parkes serve");
    parkes.run(&["--theme", "neon"]).failure(1, "dark, light, high-contrast");
    assert!(!parkes.data_dir().exists());
}

#[test]
fn the_terminal_is_restored_for_ctrl_z_and_after_a_signal() {
    let parkes = Parkes::stopped();
    let mut console = Terminal::open(&parkes, &ANY_PORTS);
    console.expect("No traffic yet");
    assert!(!console.is_restored());
    console.press("ctrl-z");
    eventually("the shell has the terminal", || console.is_restored().then_some(()));
    eventually("the console is back", || {
        console.signal(Signal::CONT);
        console.text().contains("No traffic yet").then_some(())
    });
    console.signal(Signal::TERM);
    assert_eq!(console.exit_code(), 0);
    eventually("the shell has the terminal", || console.is_restored().then_some(()));
}

/// Runs itself again in a pseudo-terminal, where a signal makes the console's thread panic.
#[tokio::test]
async fn the_terminal_is_restored_after_a_panic_and_shows_its_message() {
    if std::env::var_os("PARKES_TEST_PANIC").is_some() {
        let mut cue = signal(SignalKind::user_defined1()).unwrap();
        let nowhere = http::connect(|| Err(control::Error::failed("there is no broker"))).unwrap();
        tokio::select! {
            ended = console::run(nowhere, console::Options::default()) => return ended.unwrap(),
            _ = cue.recv() => panic!("on cue"),
        }
    }
    let mut again = CommandBuilder::new(std::env::current_exe().unwrap());
    again.args(["--nocapture", "restored_after_a_panic"]);
    again.env("PARKES_TEST_PANIC", "1");
    again.env("RUST_BACKTRACE", "0");
    let mut console = Terminal::run(again, LARGE);
    console.expect("there is no broker");
    assert!(!console.is_restored());
    console.signal(Signal::USR1);
    assert_eq!(console.exit_code(), 101);
    console.expect("on cue").expect("1 failed");
    assert!(console.is_restored());
}

#[test]
fn an_attached_console_outlives_a_restart_and_says_how_old_its_data_is() {
    let mut parkes = with_topic("orders", "x\n");
    let mut console = Terminal::open(&parkes, &[]);
    console.press("3").expect("orders").expect("healthy");
    parkes.kill();
    console.expect("old; retrying").expect("offline").expect("orders");
    parkes.restart();
    console.wait_until("fresh data", |screen| !screen.contains("retrying") && screen.contains("healthy"));
    console.press("q");
    assert_eq!(console.exit_code(), 0);
    parkes.run(&["doctor"]).success();
}

#[test]
fn names_and_payloads_cannot_act_on_the_terminal_and_wide_characters_align() {
    let parkes = with_topic("注文", "\x1b]0;owned\x07\u{202e}\n");
    let mut console = Terminal::open(&parkes, &[]);
    console.press("3").expect("注文");
    let screen = console.screen();
    assert!((3..10).all(|row| screen.cell(row, SMALL.0 - 1).unwrap().contents() == "│"), "{}", console.text());
    console.press("p").expect(r"\u{1b}]0;owned\u{7}\u{202e}");
    assert!(!console.output().contains("\x1b]0;"));
}

#[test]
fn a_plain_terminal_gets_ascii_without_colour() {
    let parkes = with_topic("orders", "x\n");
    let mut plain = command(&parkes, &[]);
    plain.env("NO_COLOR", "1");
    plain.env("LC_ALL", "C");
    let mut console = Terminal::run(plain, SMALL);
    console.expect("Nothing needs attention").press("3").expect("|>orders").press("2").expect("produced");
    let output = console.output();
    assert!(output.is_ascii() && !output.contains("38;5;") && !output.contains("48;5;"));
}

#[test]
fn the_mouse_own_keys_own_themes_copy_and_export_work() {
    let parkes = with_topic("orders", "x\n");
    parkes.run_with_input(&["produce", "refunds", "--url", &parkes.service_url], b"x\n").success();
    let config = parkes.scratch().join("parkes");
    fs::create_dir_all(config.join("themes")).unwrap();
    fs::write(config.join("keys.yml"), "copy: Y\n").unwrap();
    fs::write(parkes.scratch().join("mine"), "not a theme").unwrap();
    fs::write(config.join("themes/mine.yml"), "title: \"#123456\"\n").unwrap();

    let mut console = Terminal::open(&parkes, &["--theme", "mine"]);
    console.click("3 Topics").click("refunds").expect("public/default/refunds");
    assert_eq!(console.screen().cell(0, 1).unwrap().fgcolor(), vt100::Color::Rgb(0x12, 0x34, 0x56));
    console.press("Y").expect("Copied");
    assert!(console.output().contains("\x1b]52;c;cGVyc2lzdGVudDovL3B1YmxpYy9kZWZhdWx0L3JlZnVuZHM="));

    console.press("/ ord enter : export space view.json enter").expect("Saved view.json");
    let rows: serde_json::Value =
        serde_json::from_slice(&fs::read(parkes.scratch().join("view.json")).unwrap()).unwrap();
    assert_eq!((rows.as_array().unwrap().len(), &rows[0]["name"]), (1, &"persistent://public/default/orders".into()));
    console.press(": export space view.json enter").expect("Cannot write view.json");
    console.press(": theme space").expect("high-contrast").expect("mine").press("esc");
    console
        .press("P")
        .write(&format!("\x1b[200~{}\x1b[201~", "x".repeat(5000)))
        .expect("nothing was pasted")
        .press("esc");
    console.press(": cnsm enter").expect("No consumer is connected");
}

#[test]
fn a_busy_port_is_explained_with_an_offer_to_attach() {
    let (running, other) = (Parkes::start(), Parkes::stopped());
    let port = |url: &str| url.rsplit_once(':').unwrap().1.to_owned();
    let token = running.data_dir().join("admin.token");
    let (port, http_port) = (port(&running.service_url), port(&running.http_url));
    let mut console =
        Terminal::open(&other, &["--port", &port, "--http-port", &http_port, "--token-file", token.to_str().unwrap()]);
    console.expect("Another Parkes holds").press("y enter").expect("No traffic yet").expect(&running.service_url);
}
