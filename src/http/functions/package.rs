//! Reads a function's package from where a path or a URL says it is.

use std::path::Path;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use url::Url;

use crate::client::Tls;
use crate::control::functions::{Blob, MAX_PACKAGE_BYTES, Package, Runtime};
use crate::control::{Error, Result};
use crate::http::web_client;

const DOWNLOAD_PATIENCE: Duration = Duration::from_secs(5 * 60);

/// Takes a path, or a `file:`, `http:` or `https:` URL.
pub async fn fetch_package(place: &str) -> Result<Package> {
    let unreadable = |why: String| Error::invalid(format!("cannot read the package {place}: {why}"));
    let (name, content) = match Url::parse(place).ok().filter(|_| place.contains("://") || place.starts_with("file:")) {
        None => (place.to_owned(), read(place.as_ref()).await),
        Some(url) if matches!(url.scheme(), "http" | "https") => {
            // A path such as `/download` says nothing about the file.
            let path = percent_decode_str(url.path()).decode_utf8_lossy().into_owned();
            let name = if Runtime::of_package(&path).is_some() { path } else { String::new() };
            let content = match timeout(DOWNLOAD_PATIENCE, download(web_client(&Tls::default())?, url)).await {
                Ok(content) => content.map_err(|error| root_cause(&error.without_url())),
                Err(_) => Err(format!("it did not arrive within {}", humantime::format_duration(DOWNLOAD_PATIENCE))),
            };
            (name, content)
        }
        Some(url) => match url.to_file_path() {
            Ok(path) if url.scheme() == "file" => (path.to_string_lossy().into_owned(), read(&path).await),
            _ => return Err(unreadable("only paths, and file:, http: and https: URLs, are supported".into())),
        },
    };
    let content = content.map_err(unreadable)?;
    if content.len() > MAX_PACKAGE_BYTES {
        return Err(unreadable("it is over the limit of 256 MiB".into()));
    }
    Ok(Package { file_name: name.rsplit('/').next().unwrap_or_default().into(), content: Blob(content) })
}

/// The client's own words are only that it could not send the request.
fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

async fn read(path: &Path) -> Result<Vec<u8>, String> {
    let mut content = Vec::new();
    let reading =
        async { tokio::fs::File::open(path).await?.take(MAX_PACKAGE_BYTES as u64 + 1).read_to_end(&mut content).await };
    reading.await.map(|_| content).map_err(|error| error.to_string())
}

async fn download(client: reqwest::ClientBuilder, url: Url) -> reqwest::Result<Vec<u8>> {
    let mut response = client.build()?.get(url).send().await?.error_for_status()?;
    let mut content = Vec::new();
    while let Some(chunk) = response.chunk().await?.filter(|_| content.len() <= MAX_PACKAGE_BYTES) {
        content.extend_from_slice(&chunk);
    }
    Ok(content)
}
