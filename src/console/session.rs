//! The console joined to a cluster: it runs the jobs that screens ask for, and draws their state.

use std::sync::Arc;
use std::time::Duration;

use crossterm::event::Event;
use jiff::Timestamp;
use ratatui::Frame;
use ratatui::layout::Rect;
use tokio::task::JoinSet;

use super::Options;
use super::app::{App, Request};
use super::canvas::{Canvas, Click};
use super::jobs::Reply;
use crate::control::Control;

/// A console without a terminal or a clock, so that it can be driven by a test as well.
pub struct Session {
    app: App,
    control: Arc<dyn Control>,
    running: JoinSet<Reply>,
    clicks: Vec<(Rect, Click)>,
}

impl Session {
    pub fn new(control: Arc<dyn Control>, options: Options, now: Timestamp) -> Self {
        Self { app: App::new(options, now), control, running: JoinSet::new(), clicks: Vec::new() }
    }

    pub fn input(&mut self, event: Event) {
        self.app.input(event, &self.clicks);
    }

    /// Starts the work that is due, and returns how long there is until more will be.
    pub fn tick(&mut self, now: Timestamp) -> Duration {
        let wait = self.app.tick(now);
        for job in self.app.jobs.take_ready() {
            self.running.spawn(job(self.control.clone()));
        }
        wait
    }

    /// Waits for one job and takes its reply in. Returns `None` when no job is running.
    pub async fn receive(&mut self) -> Option<()> {
        match self.running.join_next().await? {
            Ok(reply) => self.app.receive(reply),
            Err(error) => tracing::error!("a request of the console was lost: {error}"),
        }
        Some(())
    }

    pub fn take_requests(&mut self) -> Vec<Request> {
        std::mem::take(&mut self.app.requests)
    }

    pub fn needs_drawing(&self) -> bool {
        self.app.changed
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let area = frame.area();
        let mut canvas = Canvas::new(frame.buffer_mut(), &self.app.options.preferences, self.app.now);
        self.app.view(&mut canvas, area);
        let Canvas { clicks, cursor, .. } = canvas;
        if let Some(cursor) = cursor {
            frame.set_cursor_position(cursor);
        }
        self.clicks = clicks;
        self.app.changed = false;
    }
}
