//! The worker's end of the conversation with a host process.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::code::Code;
use super::process::Process;
use super::protocol::{self, Kind, Ready, Wishes};
use super::{Calls, Effects, Launch, Publish, Schemas};
use crate::client::Schema;
use crate::worker::error::blocking;
use crate::worker::fields::{Fields, Malformed, Put};
use crate::worker::outputs::Destination;
use crate::worker::{Error, Result};

const START_PATIENCE: Duration = Duration::from_secs(60);
const STOP_PATIENCE: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 64 << 10;
/// The most that one batch may return, and the most that it may publish.
const MAX_FRAME_BYTES: usize = 1 << 30;
const MAX_LOG_LINES: usize = 100_000;

pub struct Host {
    launch: Launch,
    process: Process,
    socket: UnixStream,
    inbox: BytesMut,
    /// The frame that is being sent, from its length on.
    frame: Vec<u8>,
    schemas: HashMap<i32, Arc<Schema>>,
    wishes: Wishes,
    /// Lines for the log topic, which leave with the next batch.
    logs: Vec<(String, String)>,
}

impl Host {
    pub async fn start(launch: &Launch, check_only: bool) -> Result<(Self, Schemas)> {
        let owned = launch.clone();
        let code = blocking(move || Code::prepare(&owned)).await?;
        let setup = protocol::setup(launch, &code, check_only).to_string();
        let (process, socket) = Process::spawn(code.command, launch.log.clone(), launch.instance).await?;
        let (inbox, frame, schemas, wishes, logs) = Default::default();
        let mut host = Self { launch: launch.clone(), process, socket, inbox, frame, schemas, wishes, logs };
        host.send(|out| out.put_slice(setup.as_bytes())).await;
        let late = |_| Error::failed(format!("the function's code did not load within {START_PATIENCE:?}"));
        let ready = timeout(START_PATIENCE, host.ready()).await.map_err(late)??;
        host.wishes = ready.wishes;
        let schema = |id: Option<&i32>| host.schemas.get(id?).cloned();
        let inputs = launch.config().specs().map(|(name, _)| schema(ready.inputs.get(name))).collect();
        let schemas = Schemas { inputs, output: schema(Some(&ready.output)) };
        Ok((host, schemas))
    }

    async fn ready(&mut self) -> Result<Ready> {
        loop {
            if let (Kind::Ready, body) = self.next().await? {
                return serde_json::from_slice(&body).map_err(Error::failed);
            }
        }
    }

    pub async fn call(&mut self, calls: Calls<'_>, mut effects: Effects) -> Result<Effects> {
        let wishes = self.wishes;
        self.send(|out| protocol::put_batch(out, &calls, wishes)).await;
        let mut published_bytes = 0;
        loop {
            let (kind, body) = self.next().await?;
            let mut fields = Fields(&body);
            match kind {
                Kind::Done => {
                    effects.logs = std::mem::take(&mut self.logs);
                    finish(&body, calls.messages.len(), &mut effects)?;
                    return Ok(effects);
                }
                Kind::Add => {
                    add(fields, &mut effects)?;
                    self.add_buffered(&mut effects)?;
                }
                Kind::Put => {
                    let (call, key) = (fields.u32()?, fields.text()?);
                    effects.draft.put(call, key, fields.blob()?).unwrap_or_else(|error| effects.fail(call, error));
                }
                Kind::Get => {
                    let (call, key) = (fields.u32()?, fields.text()?);
                    let value = effects.draft.get(key).inspect_err(|error| effects.fail(call, error));
                    self.send(|out| out.put_blob(value.unwrap_or_default().as_deref())).await;
                }
                Kind::Details => {
                    self.wishes.details = true;
                    self.send(|out| protocol::put_details(out, calls.messages)).await;
                }
                Kind::Publish => {
                    published_bytes += body.len();
                    self.publish(&mut fields, &mut effects, published_bytes)?;
                }
                Kind::Settle => effects.settled.push((fields.u64()?, fields.flag()?)),
                Kind::Metric => self.launch.meter.record_metric(fields.text()?, f64::from_bits(fields.u64()?)),
                Kind::Slow => {
                    if let Some(message) = calls.messages.get(fields.u32()? as usize) {
                        self.launch.meter.locate_call(message, &self.launch.log.masked(fields.text()?));
                    }
                }
                _ => {}
            }
        }
    }

    /// Counting makes a frame for every message, so those that follow one are read where they lie.
    fn add_buffered(&mut self, effects: &mut Effects) -> Result<(), Malformed> {
        let (mut frames, mut read) = (Fields(&self.inbox), 0);
        while let Ok(Some([kind, body @ ..])) = frames.blob()
            && *kind == Kind::Add as u8
        {
            add(Fields(body), effects)?;
            read = self.inbox.len() - frames.0.len();
        }
        self.inbox.advance(read);
        Ok(())
    }

    pub async fn woken(&mut self) {
        if self.inbox.is_empty() {
            // An error will come again when the batch is read.
            let _ = self.fill(READ_BYTES).await;
        }
    }

    pub async fn stop(mut self) {
        let _ = self.socket.shutdown().await;
        let _ = timeout(STOP_PATIENCE, self.process.ended()).await;
    }

    fn publish(&self, fields: &mut Fields<'_>, effects: &mut Effects, bytes_so_far: usize) -> Result<()> {
        let (call, is_result, schema) = (fields.u32()?, fields.flag()?, self.schemas.get(&fields.i32()?).cloned());
        let (event_time, deliver_at, topic) = (fields.time()?, fields.time()?, fields.text()?);
        let (key, ordering_key) = (fields.optional_text()?.map(String::from), fields.blob()?.map(Vec::from));
        let mut pairs = Vec::new();
        fields.pairs(&mut pairs)?;
        let properties = pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let payload = fields.blob()?.map(Vec::from);
        match topic.parse() {
            Ok(_) if bytes_so_far > MAX_FRAME_BYTES => effects.fail(call, "a call may publish at most 1 GiB"),
            Ok(topic) => {
                let destination = Destination { topic, schema };
                let publish = Publish {
                    call,
                    is_result,
                    destination,
                    payload,
                    key,
                    ordering_key,
                    properties,
                    event_time,
                    deliver_at,
                };
                effects.publishes.push(publish);
            }
            Err(error) => effects.fail(call, format!("cannot publish: {error}")),
        }
        Ok(())
    }

    /// The next frame, after dealing with those that mean the same at any time.
    async fn next(&mut self) -> Result<(Kind, Bytes)> {
        loop {
            let Ok(mut body) = self.read_frame().await else {
                return Err(Error::Failed(self.process.obituary().await));
            };
            let kind = body.try_get_u8().ok().and_then(Kind::from_repr).ok_or(Malformed)?;
            let mut fields = Fields(&body);
            match kind {
                Kind::Fatal => return Err(Error::Invalid(self.launch.log.masked(fields.text()?))),
                Kind::DeclareSchema => {
                    self.schemas.insert(fields.i32()?, Arc::new(protocol::schema(&mut fields)?));
                }
                Kind::FetchSchema => {
                    let schema = self.launch.environment.client.schema(fields.text()?, fields.blob()?).await?;
                    self.send(|out| protocol::put_schema(out, schema.as_ref())).await;
                }
                Kind::Log if self.logs.len() < MAX_LOG_LINES => {
                    self.logs.push((fields.text()?.into(), self.launch.log.masked(fields.text()?)));
                }
                _ => return Ok((kind, body)),
            }
        }
    }

    async fn read_frame(&mut self) -> io::Result<Bytes> {
        loop {
            let size = self.inbox.first_chunk().map(|size| 4 + u32::from_le_bytes(*size) as usize);
            match size {
                Some(size) if size > MAX_FRAME_BYTES => return Err(io::ErrorKind::InvalidData.into()),
                Some(size) if size <= self.inbox.len() => {
                    self.inbox.advance(4);
                    return Ok(self.inbox.split_to(size - 4).freeze());
                }
                _ => self.fill(size.map_or(0, |size| size - self.inbox.len()).max(READ_BYTES)).await?,
            }
        }
    }

    async fn fill(&mut self, room: usize) -> io::Result<()> {
        self.inbox.reserve(room);
        // A process that the function started may keep the socket open after the host has died.
        let read = tokio::select! {
            biased;
            read = self.socket.read_buf(&mut self.inbox) => read?,
            // Its last frame may be in the socket before the reactor has said so.
            () = self.process.ended() => {
                timeout(STOP_PATIENCE, self.socket.read_buf(&mut self.inbox)).await.unwrap_or(Ok(0))?
            }
        };
        if read == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    /// A failure is left for the next read, which can say why the host has gone.
    async fn send(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.frame.clear();
        self.frame.put_u32_le(0);
        write(&mut self.frame);
        let size = (self.frame.len() - 4) as u32;
        self.frame[..4].copy_from_slice(&size.to_le_bytes());
        // A host whose threads are logging may be unable to read until it has written.
        let (mut reader, mut writer) = self.socket.split();
        let drain = async { while reader.read_buf(&mut self.inbox).await.is_ok_and(|read| read > 0) {} };
        tokio::select! {
            biased;
            _ = writer.write_all(&self.frame) => {}
            () = drain => {}
        }
    }
}

fn add(mut fields: Fields<'_>, effects: &mut Effects) -> Result<(), Malformed> {
    let (call, amount) = (fields.u32()?, fields.u64()?.cast_signed());
    effects.draft.add(call, fields.text()?, amount).unwrap_or_else(|error| effects.fail(call, error));
    Ok(())
}

fn finish(body: &Bytes, calls: usize, effects: &mut Effects) -> Result<(), Malformed> {
    let mut fields = Fields(body);
    let (failure, returned) = (fields.optional_text()?, fields.u32()?);
    if returned as usize > calls {
        return Err(Malformed);
    }
    let mut sizes = Fields(fields.take(4 * returned as usize)?);
    effects.results.reserve(returned as usize);
    for _ in 0..returned {
        let result = usize::try_from(sizes.i32()?).ok().map(|size| fields.take(size)).transpose()?;
        effects.results.push(result.map(|result| body.slice_ref(result)));
    }
    if let Some(failure) = failure {
        effects.fail(returned, failure);
    }
    Ok(())
}
