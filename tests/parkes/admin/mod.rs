//! What the admin API and `broker.conf` do that Pulsar's do not. `tests/clients` covers what they share.

mod conf;
mod http;
