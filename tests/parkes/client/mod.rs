//! The client library and the messaging commands.
//!
//! `scripted` plays the broker's part frame by frame. `live` runs against a Parkes, or against Apache Pulsar with
//! `cargo test --test parkes on_apache_pulsar -- --ignored`.

mod commands;
mod live;
mod scripted;
