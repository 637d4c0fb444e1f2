//! What a function is, as plain data.
