//! Parkes: a terminal operations console for Apache Pulsar, with a broker and function worker inside.
//!
//! With `default-features = false` the library is [`client`] and [`wire`] alone.
//! `docs/architecture.md` maps the modules and says what each may use.

pub mod client;
pub mod wire;

#[cfg(feature = "app")]
pub mod broker;
#[cfg(feature = "app")]
pub mod cli;
#[cfg(feature = "app")]
pub mod config;
#[cfg(feature = "app")]
pub mod console;
#[cfg(feature = "app")]
pub mod control;
#[cfg(feature = "app")]
pub mod defaults;
#[cfg(feature = "app")]
pub mod events;
#[cfg(feature = "app")]
pub mod function;
#[cfg(feature = "app")]
pub mod http;
#[cfg(feature = "app")]
pub mod node;
#[cfg(feature = "app")]
pub mod processors;
#[cfg(feature = "app")]
pub mod schema;
#[cfg(feature = "app")]
pub mod storage;
#[cfg(feature = "app")]
pub mod worker;
