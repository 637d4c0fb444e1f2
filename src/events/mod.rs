//! What happens in the broker: the `Interceptor` trait, the recorder, the filter language and journeys.

mod event;
pub mod filter;
pub mod interceptor;
mod interceptors;
pub mod journey;
mod link;
mod narrow;
pub mod note;
mod observer;
mod page;
mod recorder;
mod ring;

pub use event::{Event, Kind, timestamp};
pub use filter::{Filter, FilterError};
pub use interceptor::Interceptor;
pub use interceptors::{Failures, InterceptorStatus, Interceptors};
pub use link::Link;
pub use narrow::{Log, NoLog, message_keys};
pub use observer::Observer;
pub use page::{Cursor, MAX_PAGE, Page, Position};
pub use recorder::{Recorder, RecorderStatus};

#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
