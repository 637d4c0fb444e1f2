//! Tests of the whole program. They share one binary, so that they cost one link.

pub mod support;

mod access;
mod admin;
mod broker;
mod changes;
mod client;
mod console;
mod functions;
mod layout;
mod limits;
mod pulsar;
mod serve;
mod traffic;
