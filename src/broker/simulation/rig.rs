//! A broker on a simulated disk and clock, stepped by hand.

use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::broker::connection::Outbox;
use crate::broker::journal::Commit;
use crate::broker::state::Parts;
use crate::broker::{Result, Settings, State};
use crate::events::Interceptors;
use crate::storage::simulated::SimulatedDisk;
use crate::storage::{self, Checkpoint, Checkpointer, Opened, Writer};
use crate::wire::{Command, Frame, frame, proto};

/// Small, so that a short run fills, moves and reuses many.
const SEGMENT_BYTES: u64 = 16 * 1024;

pub struct Rig {
    pub disk: Arc<SimulatedDisk>,
    pub state: State,
    writer: Writer,
    checkpointer: Checkpointer,
    commit: Option<Commit>,
    checkpoint: Option<Checkpoint>,
}

impl Rig {
    pub fn open(disk: Arc<SimulatedDisk>, settings: Settings, now_us: u64) -> Result<Self> {
        let Opened { store, writer, checkpointer, saved } = storage::open(disk.clone(), SEGMENT_BYTES)?;
        let parts = Parts {
            settings: Arc::new(settings),
            interceptor: Arc::new(Interceptors::default()),
            chain: Default::default(),
            service_url: String::new(),
        };
        let mut state = State::new(parts, store, saved, now_us)?;
        state.set_disk_usage((0, u64::MAX));
        Ok(Self { disk, state, writer, checkpointer, commit: None, checkpoint: None })
    }

    pub fn pass_time(&mut self, ms: u64) {
        self.state.context.now_us += ms * 1000;
    }

    /// Takes a commit, or writes the one that was taken, so that other things can happen in between.
    pub fn step_commit(&mut self) -> Result<()> {
        let Some(commit) = self.commit.take() else {
            self.state.tick();
            self.commit = self.state.take_commit();
            return Ok(());
        };
        let written = commit.records.as_deref().map(|records| self.writer.write(records, commit.sync)).transpose()?;
        if let Some(checkpoint) = self.state.committed(commit, written) {
            assert!(self.checkpoint.replace(checkpoint).is_none(), "two checkpoints at once");
        }
        Ok(())
    }

    pub fn step_checkpoint(&mut self) -> Result<()> {
        if let Some(checkpoint) = self.checkpoint.take() {
            let checkpointed = self.checkpointer.save(checkpoint)?;
            self.state.checkpointed(&checkpointed);
            self.checkpointer.reclaim(checkpointed)?;
            self.checkpointer.prepare_spare()?;
        }
        Ok(())
    }

    /// Commits until nothing is due.
    pub fn settle(&mut self) -> Result<()> {
        while self.commit.is_some() || self.state.due_ms() <= self.state.context.now_ms() {
            self.step_commit()?;
        }
        Ok(())
    }

    /// Lets `seconds` of housekeeping and checkpoints go by.
    pub fn idle(&mut self, seconds: u64) -> Result<()> {
        for _ in 0..seconds {
            self.pass_time(1000);
            self.settle()?;
            self.step_checkpoint()?;
        }
        Ok(())
    }

    pub fn connect(&mut self) -> u64 {
        let connection = self.state.connect("simulated".into()).unwrap();
        self.send(connection, Command::Connect(proto::Connect { protocol_version: Some(21), ..Default::default() }));
        connection
    }

    pub fn send(&mut self, connection: u64, command: Command) {
        self.send_with_entry(connection, command, &[]);
    }

    pub fn send_with_entry(&mut self, connection: u64, command: Command, entry: &[u8]) {
        let mut bytes = Vec::new();
        frame::write_before_entry(&mut bytes, &command, entry.len());
        bytes.extend_from_slice(entry);
        assert_eq!(self.state.receive(connection, &mut &bytes[..], Waker::noop()), Poll::Ready(true));
    }

    /// What the broker has sent on a connection, each command with its entry.
    pub fn read(&mut self, connection: u64) -> Vec<(Command, Vec<u8>)> {
        let (mut outbox, mut bytes) = (Outbox::default(), Vec::new());
        while self.state.take_output(connection, &mut outbox, Waker::noop()) == Poll::Ready(true) {
            outbox.slices().iter().for_each(|slice| bytes.extend_from_slice(slice));
            outbox.clear();
        }
        let mut unread = &bytes[..];
        let frames = std::iter::from_fn(|| Frame::take(&mut unread, usize::MAX).unwrap());
        frames.map(|frame| (frame.command().unwrap(), frame.entry.to_vec())).collect()
    }
}
