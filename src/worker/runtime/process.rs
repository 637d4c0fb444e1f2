//! A host's process: started, listened to and killed.

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tokio::net::UnixStream;
use tokio::sync::{oneshot, watch};

use super::tool::{confine, missing_program};
use crate::worker::log::Log;
use crate::worker::{Error, Result};

const MAX_LINE_BYTES: u64 = 16 << 10;
const LAST_WORDS: usize = 20;
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

/// Dropping it kills the process, and whatever that has started.
pub struct Process {
    /// The process group, for as long as its id cannot have been reused.
    group: Arc<parking_lot::Mutex<Option<Pid>>>,
    /// How it ended, with the last lines it printed.
    end: watch::Receiver<Option<String>>,
}

impl Process {
    /// The socket is the child's standard input. All that the child prints goes to `log`, and so disturbs nothing.
    pub async fn spawn(mut command: Command, log: Arc<Log>, instance: u32) -> Result<(Self, UnixStream)> {
        let (ours, theirs) = net::UnixStream::pair()?;
        let (output, printed) = io::pipe()?;
        command.stdin(OwnedFd::from(theirs)).stdout(printed.try_clone()?).stderr(printed);
        confine(&mut command);
        let (started, start) = oneshot::channel();
        thread::Builder::new().name("function-host".into()).spawn(move || {
            let mut child = match command.spawn() {
                Ok(child) => child,
                Err(error) => return drop(started.send(Err(missing_program(&command, &error)))),
            };
            drop(command);
            let pid = Pid::from_child(&child);
            let (group, (ended, end)) = (Arc::new(parking_lot::Mutex::new(Some(pid))), watch::channel(None));
            drop(started.send(Ok(Self { group: group.clone(), end })));
            let (finished, last_words) = std::sync::mpsc::channel();
            thread::spawn(move || finished.send(copy_lines(output, &log, instance)));
            let _ =
                rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
            kill(&group);
            let status = child.wait();
            ended.send_replace(Some(describe(status, &last_words.recv_timeout(EXIT_PATIENCE).unwrap_or_default())));
        })?;
        let process = start.await.map_err(Error::failed)??;
        ours.set_nonblocking(true)?;
        Ok((process, UnixStream::from_std(ours)?))
    }

    pub async fn ended(&mut self) {
        let _ = self.end.wait_for(Option::is_some).await;
    }

    /// Why the conversation has ended.
    pub async fn obituary(&mut self) -> String {
        let _ = tokio::time::timeout(2 * EXIT_PATIENCE, self.ended()).await;
        self.end.borrow().clone().unwrap_or_else(|| "the function's process broke off its link to the worker".into())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        kill(&self.group);
    }
}

fn kill(group: &parking_lot::Mutex<Option<Pid>>) {
    if let Some(pid) = group.lock().take() {
        let _ = kill_process_group(pid, Signal::KILL);
    }
}

/// Returns the last lines.
fn copy_lines(output: io::PipeReader, log: &Log, instance: u32) -> Vec<String> {
    let mut output = BufReader::new(output);
    let (mut line, mut last) = (Vec::new(), std::collections::VecDeque::new());
    while output.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|read| read > 0) {
        let text = String::from_utf8_lossy(&line).trim_end().to_owned();
        log.write(instance, &text);
        last.push_back(text);
        last.drain(..last.len().saturating_sub(LAST_WORDS));
        line.clear();
    }
    last.iter().map(|text| log.masked(text)).collect()
}

fn describe(status: io::Result<ExitStatus>, last_words: &[String]) -> String {
    let how = status.map_or_else(|error| error.to_string(), |status| status.to_string());
    let words =
        if last_words.is_empty() { String::new() } else { format!("; it last printed:\n{}", last_words.join("\n")) };
    format!("the function's process ended ({how}){words}")
}
