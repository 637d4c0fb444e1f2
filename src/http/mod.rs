//! Pulsar's admin REST API, Parkes's own API, and the client of the latter.

mod api;
mod client;
mod error;
mod guard;
mod needs;
mod server;

pub mod admin;
pub mod functions;
pub mod pulsar;

pub use client::{Endpoint, Server, connect, connect_with, identify, identify_with, web_client};
pub use guard::Admin;
pub use server::serve;
