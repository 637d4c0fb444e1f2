//! The multipart forms in which Pulsar's admin clients send functions, triggers and state.

use std::collections::HashMap;

use axum::extract::multipart::MultipartError;
use axum::extract::{FromRequest, Multipart, Request};
use serde::de::DeserializeOwned;

use crate::control::{Error, Result};

const MAX_PARTS: usize = 16;

/// Each part by its name, with its file name if it has one.
pub struct Form(HashMap<String, (Option<String>, Vec<u8>)>);

impl<S: Send + Sync> FromRequest<S> for Form {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let not_a_form = |_| Error::invalid("the body must be multipart/form-data");
        let mut multipart = Multipart::from_request(request, state).await.map_err(not_a_form)?;
        let broken = |error: MultipartError| Error::invalid(format!("cannot read the form: {}", error.body_text()));
        let mut parts = HashMap::new();
        while let Some(part) = multipart.next_field().await.map_err(broken)? {
            let (name, file_name) = (part.name().unwrap_or_default().to_owned(), part.file_name().map(String::from));
            let content = part.bytes().await.map_err(broken)?.into();
            if parts.insert(name, (file_name, content)).is_some() || parts.len() > MAX_PARTS {
                return Err(Error::invalid(format!(
                    "a form has at most {MAX_PARTS} parts, each with a name of its own"
                )));
            }
        }
        Ok(Self(parts))
    }
}

impl Form {
    pub fn take(&mut self, name: &str) -> Option<(Option<String>, Vec<u8>)> {
        self.0.remove(name)
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        let text = self.take(name).map(|(_, content)| String::from_utf8(content));
        text.transpose().map_err(|_| Error::invalid(format!("the part {name} is not UTF-8")))
    }

    pub fn json<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        let value = self.text(name)?.map(|text| serde_json::from_str(text.trim_start_matches('\u{feff}')));
        value.transpose().map_err(|error| Error::invalid(format!("the part {name}: {error}")))
    }
}
