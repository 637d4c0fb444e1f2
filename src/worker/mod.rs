//! The `worker` module.
