//! What happens in the broker: the `Interceptor` trait and what is built on it.

pub mod interceptor;

pub use interceptor::Interceptor;
