//! The client library and the messaging commands.
