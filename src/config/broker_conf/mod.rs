//! `broker.conf`, with Pulsar's keys.
