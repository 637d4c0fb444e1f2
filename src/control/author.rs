//! Who is making the current request, for the history.

tokio::task_local! {
    static AUTHOR: String;
}

/// Runs `request` on behalf of the user that a client reported, under the role of its token.
pub async fn acting_as<T>(user: &str, role: &str, request: impl Future<Output = T>) -> T {
    AUTHOR.scope(format!("{user} ({role})"), request).await
}

/// The author of the request that this task serves. Outside [`acting_as`], that is whoever runs this process.
pub fn author() -> String {
    AUTHOR.try_with(String::clone).unwrap_or_else(|_| format!("{} (admin)", user_name()))
}

/// The login name of whoever runs this process.
pub fn user_name() -> String {
    let from_environment = ["USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
    from_environment.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()))
}
