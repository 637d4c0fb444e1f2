//! How many messages the broker may send ahead on one topic.

/// One topic's share of the receiver queue.
#[derive(Debug, Clone, Copy)]
pub struct Share {
    pub messages: u32,
    pub bytes: u64,
    /// The most messages before any has shown its size.
    pub first_fetch: u32,
}

/// Permits count messages, so a limit in bytes is kept by judging from the sizes seen lately.
pub struct Permits {
    share: Share,
    /// The largest recent message. It fades as smaller ones follow.
    size: u64,
    window: u32,
    /// Granted and not yet freed. A batch can take more permits than there are, which makes this negative.
    in_use: i64,
}

impl Permits {
    pub fn new(share: Share) -> Self {
        Self { share, size: 0, window: share.messages.min(share.first_fetch), in_use: 0 }
    }

    /// The broker starts each subscription with no permits.
    pub fn restart(&mut self, queued: u32) {
        self.in_use = queued.into();
    }

    pub fn saw(&mut self, bytes: u64, messages: u32) {
        let size = if messages > 1 { bytes / u64::from(messages) } else { bytes };
        self.size = size.max(self.size - self.size / 8);
        self.window = match self.size * u64::from(self.share.messages) <= self.share.bytes {
            true => self.share.messages,
            false => (self.share.bytes / self.size).max(1) as u32,
        };
    }

    /// Returns the permits to grant now, if half the window is free.
    pub fn free(&mut self, messages: u32) -> Option<u32> {
        self.in_use -= i64::from(messages);
        let room = u32::try_from(i64::from(self.window) - self.in_use).ok();
        let grant = room.filter(|room| *room >= self.window.div_ceil(2))?;
        self.in_use += i64::from(grant);
        Some(grant)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The most messages of `size` that are ever fetched ahead, and how many are at the end.
    fn fetched_ahead(permits: &mut Permits, ahead: &mut u32, size: u64) -> (u32, u32) {
        let mut most = 0;
        for _ in 0..5000 {
            assert!(*ahead > 0, "it stalled");
            permits.saw(size, 1);
            *ahead = *ahead - 1 + permits.free(1).unwrap_or(0);
            most = most.max(*ahead);
        }
        (most, *ahead)
    }

    #[test]
    fn the_window_follows_the_size_of_messages() {
        let mut permits = Permits::new(Share { messages: 1000, bytes: 1 << 20, first_fetch: 4 });
        let mut ahead = permits.free(0).unwrap();
        assert_eq!(ahead, 4);
        assert_eq!(fetched_ahead(&mut permits, &mut ahead, 1 << 15).0, 32);
        assert_eq!(fetched_ahead(&mut permits, &mut ahead, 100).0, 1000);
        assert_eq!(fetched_ahead(&mut permits, &mut ahead, 1 << 25).1, 1);
    }
}
