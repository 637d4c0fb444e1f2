//! A client that sends whatever a test tells it to.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use parkes::wire::{Command, Frame, PROTOCOL_VERSION, frame, proto};

use crate::support::PATIENCE;

pub struct Raw(pub TcpStream);

impl Raw {
    pub fn open(url: &str) -> Self {
        let socket = TcpStream::connect(url.split_once("://").unwrap().1).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(socket)
    }

    /// With the broker's answer to CONNECT.
    pub fn greet(url: &str, method: &str, data: &str) -> (Self, Option<Command>) {
        let mut raw = Self::open(url);
        raw.send(&Command::Connect(proto::Connect {
            protocol_version: Some(PROTOCOL_VERSION),
            auth_method_name: Some(method.into()),
            auth_data: Some(data.into()),
            feature_flags: Some(proto::FeatureFlags { supports_auth_refresh: Some(true), ..Default::default() }),
            ..Default::default()
        }));
        let reply = raw.next_command();
        (raw, reply)
    }

    pub fn connected(url: &str) -> Self {
        let (raw, reply) = Self::greet(url, "none", "");
        assert!(matches!(reply, Some(Command::Connected(_))), "{reply:?}");
        raw
    }

    /// The broker may have hung up, which the next read tells.
    pub fn send(&mut self, command: &Command) {
        let mut bytes = Vec::new();
        frame::write(&mut bytes, command);
        _ = self.0.write_all(&bytes);
    }

    pub fn ask(&mut self, command: &Command) -> Option<Command> {
        self.send(command);
        self.next_command()
    }

    /// `None` once the broker has hung up.
    pub fn next_command(&mut self) -> Option<Command> {
        let mut bytes = vec![0; 4];
        self.fill(&mut bytes)?;
        bytes.resize(Frame::announced_size(&bytes).unwrap(), 0);
        self.fill(&mut bytes[4..])?;
        Some(Frame::take(&mut &bytes[..], usize::MAX).unwrap().unwrap().command().unwrap())
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Option<()> {
        let read = self.0.read_exact(bytes);
        assert!(!read.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock), "the broker is silent");
        read.ok()
    }
}
