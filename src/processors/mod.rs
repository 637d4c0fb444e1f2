//! The `processors` module.
