//! Functions, their status and their state.

area! {
    /// Functions, their status and their state.
    pub trait Functions at "functions" {}
}
