//! The function worker.
