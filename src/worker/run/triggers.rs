//! Messages that an operator has sent through a function, and is waiting on.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::client::Message;

/// The call's result, or its error.
type Answer = Result<Option<Vec<u8>>, String>;

#[derive(Default)]
pub struct Triggers(Mutex<HashMap<String, oneshot::Sender<Answer>>>);

impl Triggers {
    /// Marks such a message. Like the runtime's other properties, it is not forwarded.
    pub const PROPERTY: &str = "__pfn_trigger__";

    /// A value for the property, and where the answer will come.
    pub fn expect(&self) -> (String, oneshot::Receiver<Answer>) {
        let (token, (sender, receiver)) = (format!("{:016x}", fastrand::u64(..)), oneshot::channel());
        self.0.lock().insert(token.clone(), sender);
        (token, receiver)
    }

    pub fn any(&self) -> bool {
        let mut waiting = self.0.lock();
        waiting.retain(|_, sender| !sender.is_closed());
        !waiting.is_empty()
    }

    /// Whoever waits on `message`.
    pub fn take(&self, message: &Message) -> Option<oneshot::Sender<Answer>> {
        self.0.lock().remove(message.property(Self::PROPERTY)?)
    }
}
