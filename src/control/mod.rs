//! What an operator can ask and see, as plain data, and the trait that serves it.
//!
//! [`Control`] is the sum of four areas. Each is declared with `area!`, which derives its dispatch, its remote client
//! and its read-only guard, so the console and the commands work alike on a Parkes here or elsewhere. Streams are
//! polled with a cursor: every method is one request and one reply.

#[macro_use]
mod area;
mod author;
mod error;
mod text;

pub mod changes;
pub mod cluster;
pub mod functions;
pub mod traffic;

pub use area::{Arguments, ReadOnly, Remote, Transport};
pub use author::{acting_as, author, user_name};
pub use changes::Changes;
pub use cluster::Cluster;
pub use error::{Error, ErrorKind, Result};
pub use functions::Functions;
pub use text::printable;
pub use traffic::Traffic;

pub use crate::function::Blob;

pub trait Control: Cluster + Functions + Changes + Traffic {}

impl<T: Cluster + Functions + Changes + Traffic> Control for T {}

/// Calls a method by name and returns its reply as JSON. This is the other end of [`Remote`].
pub async fn dispatch(control: &dyn Control, area: &str, method: &str, arguments: Arguments) -> Result<Vec<u8>> {
    match area {
        cluster::AREA => cluster::dispatch(control, method, arguments).await,
        functions::AREA => functions::dispatch(control, method, arguments).await,
        changes::AREA => changes::dispatch(control, method, arguments).await,
        traffic::AREA => traffic::dispatch(control, method, arguments).await,
        _ => Err(area::unknown_method(area, method)),
    }
}
