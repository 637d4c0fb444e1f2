//! The `defaults` module.
