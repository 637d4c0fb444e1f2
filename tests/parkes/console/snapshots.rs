//! Every screen at two sizes. The console is played a tape of what the demo answered during the tour, with the
//! clock as it was, so the screens come out the same each time.
//!
//! When a screen asks for something new, record the tape again:
//! `cargo test --test parkes console::snapshots::record -- --ignored`

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use crossterm::event::{Event, KeyCode, KeyEvent};
use itertools::Itertools;
use jiff::Timestamp;
use parkes::console::{Key, Options, Session};
use parkes::control::{self, Arguments, Control, Error, Remote, Transport};
use parking_lot::Mutex;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use serde::{Deserialize, Serialize};

use super::terminal::{LARGE, SMALL};
use super::tour::{Stop, demo, stops};
use crate::support::{Parkes, eventually_async};

const TAPE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/parkes/console/snapshots/tape.json.zst");
const WATCH: &str = "3s";

/// One instant, and the reply to each request made in it.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Moment {
    now: Timestamp,
    replies: BTreeMap<String, Result<String, Error>>,
}

/// Answers from the moment in hand, which it fills from `live` if there is one.
struct Deck {
    moment: Arc<Mutex<Moment>>,
    live: Option<Arc<dyn Control>>,
}

#[async_trait]
impl Transport for Deck {
    async fn call(&self, area: &str, method: &str, arguments: Arguments) -> control::Result<bytes::Bytes> {
        let request = format!("{area}/{method} {}", serde_json::to_string(&arguments).unwrap());
        if let Some(live) = self.live.as_ref().filter(|_| !self.moment.lock().replies.contains_key(&request)) {
            let reply = control::dispatch(&**live, area, method, arguments).await;
            self.moment.lock().replies.entry(request.clone()).or_insert(reply.map(|it| String::from_utf8(it).unwrap()));
        }
        let reply = self.moment.lock().replies.get(&request).cloned();
        reply.unwrap_or_else(|| Err(Error::failed(format!("not on the tape: {request}")))).map(Into::into)
    }
}

struct Player {
    session: Session,
    moment: Arc<Mutex<Moment>>,
}

impl Player {
    fn new(live: Option<Arc<dyn Control>>, now: Timestamp) -> Self {
        let moment = Arc::new(Mutex::new(Moment::default()));
        let control = Arc::new(Remote(Box::new(Deck { moment: moment.clone(), live })));
        Self { session: Session::new(control, Options { place: "demo".into(), ..Options::default() }, now), moment }
    }

    /// Presses `keys` at a moment, and returns the moment with every reply that this took.
    async fn play(&mut self, moment: Moment, keys: &str) -> Moment {
        let now = moment.now;
        *self.moment.lock() = moment;
        self.settle(now).await;
        for word in keys.split_whitespace() {
            let code = |it| if it == '↵' { KeyCode::Enter } else { KeyCode::Char(it) };
            let typed = || word.chars().map(|it| KeyEvent::from(code(it))).collect();
            let keys: Vec<_> = word.parse::<Key>().map_or_else(|_| typed(), |key| vec![key.into()]);
            keys.into_iter().for_each(|key| self.session.input(Event::Key(key)));
            self.settle(now).await;
        }
        self.moment.lock().clone()
    }

    async fn settle(&mut self, now: Timestamp) {
        self.session.tick(now);
        while self.session.receive().await.is_some() {
            self.session.tick(now);
        }
    }

    fn screen(&mut self, (columns, rows): (u16, u16)) -> String {
        let mut terminal = Terminal::new(TestBackend::new(columns, rows)).unwrap();
        let frame = terminal.draw(|frame| self.session.draw(frame)).unwrap();
        let rows = frame.buffer.content.chunks(columns.into()).map(|row| row.iter().map(|it| it.symbol()).join(""));
        rows.map(|row| row.trim_end().to_owned()).join("\n")
    }
}

async fn replay(mut at_each_stop: impl FnMut(&Stop, &mut Player)) {
    let tape: Vec<Vec<Moment>> =
        serde_json::from_slice(&zstd::decode_all(&std::fs::read(TAPE).unwrap()[..]).unwrap()).unwrap();
    let mut player = Player::new(None, tape[0][0].now);
    for (stop, moments) in stops(WATCH).iter().zip_eq(tape) {
        for (moment, keys) in moments.into_iter().zip([stop.keys.as_str(), ""]) {
            player.play(moment, keys).await;
        }
        if !stop.name.is_empty() {
            at_each_stop(stop, &mut player);
        }
    }
}

#[tokio::test]
async fn every_screen_at_two_sizes() {
    for size in [SMALL, LARGE] {
        replay(|stop, player| {
            let (name, screen) = (format!("{}-{}x{}", stop.name, size.0, size.1), player.screen(size));
            insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
                insta::assert_snapshot!(name, screen);
            });
        })
        .await;
    }
}

#[tokio::test]
async fn no_size_is_too_small_or_too_odd_to_draw() {
    replay(|stop, player| {
        for size in [(1, 1), (49, 30), (50, 14), (51, 37), (130, 14), (250, 15)] {
            let screen = player.screen(size);
            assert_eq!(screen.contains("parkes  1"), size.0 >= 50, "{} at {size:?}:\n{screen}", stop.name);
        }
    })
    .await;
}

/// A word that is no key's name is typed in one go, before any reply can come.
#[tokio::test]
async fn keys_typed_before_the_data_wait_for_it_but_confirm_nothing() {
    let parkes = Parkes::start();
    parkes.run_with_input(&["produce", "orders"], b"hello\n").success();
    let control = parkes.control();
    eventually_async("the topic is listed", async || control.topics().await.unwrap().pop()).await;
    let moment = Moment { now: Timestamp::now(), ..Moment::default() };
    for (keys, shows) in [("3p", "hello"), ("3Dy", "Delete orders?"), ("3j:delete↵y", "Delete orders?")] {
        let mut player = Player::new(Some(control.clone()), moment.now);
        player.play(moment.clone(), keys).await;
        assert!(player.screen(SMALL).contains(shows), "{}", player.screen(SMALL));
    }
    assert_eq!(control.topics().await.unwrap().len(), 1);
}

#[tokio::test]
#[ignore = "rewrites the tape"]
async fn record() {
    let parkes = Parkes::stopped();
    let _demo = demo(&parkes, SMALL);
    tokio::time::sleep(Duration::from_secs(20)).await;
    let mut context = parkes::cli::Context::default();
    context.data_dir = Some(parkes.data_dir());
    let mut player = Player::new(Some(context.control().await.unwrap()), Timestamp::now());
    let fresh = || Moment { now: Timestamp::now(), ..Moment::default() };
    let mut tape = Vec::new();
    for stop in stops(WATCH) {
        let mut moments = vec![player.play(fresh(), &stop.keys).await];
        // After a pause this long every read is due again, so the moments in between can be left out.
        for attempt in 0.. {
            if stop.is_reached(&player.screen(LARGE)) {
                break;
            }
            assert!(attempt < 30, "the screen never showed {:?}:\n{}", stop.shows, player.screen(LARGE));
            tokio::time::sleep(Duration::from_secs(2)).await;
            moments.truncate(1);
            moments.push(player.play(fresh(), "").await);
        }
        tape.push(moments);
    }
    std::fs::write(TAPE, zstd::encode_all(&serde_json::to_vec(&tape).unwrap()[..], 19).unwrap()).unwrap();
}
