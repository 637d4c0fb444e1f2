//! The `area!` macro, and the two wrappers for which it implements each area.

use std::sync::Arc;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Control, Error, Result};

/// Declares an area: an async trait whose methods each take and return plain serde data.
///
/// ```text
/// area! {
///     pub trait Changes at "changes" {
///         read fn history(limit: usize) -> Vec<Revision>;
///         write fn abort_rollout() -> ();
///     }
/// }
/// ```
///
/// Each method becomes `async fn name(&self, …) -> control::Result<Reply>`. [`ReadOnly`] refuses the `write` ones.
macro_rules! area {
    (
        $(#[$area_meta:meta])*
        pub trait $area:ident at $path:literal {
            $($(#[$meta:meta])* $access:ident fn $method:ident($($argument:ident: $type:ty),* $(,)?) -> $reply:ty;)*
        }
    ) => {
        pub(super) const AREA: &str = $path;

        $(#[$area_meta])*
        #[async_trait::async_trait]
        pub trait $area: Send + Sync {
            $($(#[$meta])* async fn $method(&self, $($argument: $type),*) -> $crate::control::Result<$reply>;)*
        }

        #[async_trait::async_trait]
        impl $area for $crate::control::Remote {
            $(async fn $method(&self, $($argument: $type),*) -> $crate::control::Result<$reply> {
                let arguments = $crate::control::Arguments::default()$(.with(stringify!($argument), $argument)?)*;
                self.call(AREA, stringify!($method), arguments).await
            })*
        }

        #[async_trait::async_trait]
        impl $area for $crate::control::ReadOnly {
            $(async fn $method(&self, $($argument: $type),*) -> $crate::control::Result<$reply> {
                self.$access()?.$method($($argument),*).await
            })*
        }

        #[allow(unused_mut, unused_variables, reason = "methods may take no arguments")]
        pub(super) async fn dispatch(
            control: &dyn $area,
            method: &str,
            mut arguments: $crate::control::Arguments,
        ) -> $crate::control::Result<Vec<u8>> {
            $(if method == stringify!($method) {
                $(let $argument = arguments.take(stringify!($argument))?;)*
                arguments.finish()?;
                let reply = control.$method($($argument),*).await?;
                return serde_json::to_vec(&reply).map_err($crate::control::Error::failed);
            })*
            Err($crate::control::area::unknown_method(AREA, method))
        }
    };
}

pub(super) fn unknown_method(area: &str, method: &str) -> Error {
    Error::unsupported(format!("this Parkes has no method {area}/{method}; use a client of the same version"))
}

/// A method's arguments, by name.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Arguments(Map<String, Value>);

impl Arguments {
    pub fn with(mut self, name: &str, value: impl Serialize) -> Result<Self> {
        self.0.insert(name.to_owned(), serde_json::to_value(value).map_err(Error::invalid)?);
        Ok(self)
    }

    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        let value = self.0.remove(name).unwrap_or_default();
        serde_json::from_value(value).map_err(|error| Error::invalid(format!("{name}: {error}")))
    }

    /// Fails if an argument has not been taken.
    pub fn finish(self) -> Result<()> {
        self.0.keys().next().map_or(Ok(()), |name| Err(Error::invalid(format!("unknown argument `{name}`"))))
    }
}

/// Carries a call to a [`Control`] elsewhere, and brings back its reply as JSON.
#[async_trait]
pub trait Transport: Send + Sync {
    async fn call(&self, area: &str, method: &str, arguments: Arguments) -> Result<bytes::Bytes>;
}

/// The [`Control`] at the other end of a [`Transport`].
pub struct Remote(pub Box<dyn Transport>);

impl Remote {
    pub async fn call<T: DeserializeOwned>(&self, area: &str, method: &str, arguments: Arguments) -> Result<T> {
        let reply = self.0.call(area, method, arguments).await?;
        serde_json::from_slice(&reply).map_err(|error| {
            Error::failed(format!(
                "cannot read the reply to {area}/{method} ({error}); use a client of the same version"
            ))
        })
    }
}

/// A [`Control`] that refuses every change.
pub struct ReadOnly(pub Arc<dyn Control>);

impl ReadOnly {
    pub fn read(&self) -> Result<&dyn Control> {
        Ok(&*self.0)
    }

    pub fn write(&self) -> Result<&dyn Control> {
        Err(Error::read_only())
    }
}
