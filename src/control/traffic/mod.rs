//! Recorded events, and the journeys of messages.

area! {
    /// Recorded events, and the journeys of messages.
    pub trait Traffic at "traffic" {}
}
