//! The one list of commands. Keys, the key bar, `:` completion, help and `keys.yml` are all derived from it.

use strum::{EnumCount, EnumIter, EnumString, IntoStaticStr};

/// Where a command applies, and whether it changes the cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Group {
    /// Opens a screen, from anywhere.
    Screens,
    /// Moves within whatever is on screen.
    Moving,
    /// Works everywhere.
    General,
    /// Offered by some screens; changes nothing.
    Looking,
    /// Offered by some screens; refused in a read-only console.
    Changing,
}

macro_rules! commands {
    ($($group:ident { $($name:ident $keys:literal $help:literal,)* })*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, EnumCount, EnumIter, EnumString, IntoStaticStr)]
        #[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
        pub enum Command { $($($name,)*)* }

        impl Command {
            pub fn group(self) -> Group {
                match self { $($(Self::$name => Group::$group,)*)* }
            }

            pub fn default_keys(self) -> &'static str {
                match self { $($(Self::$name => $keys,)*)* }
            }

            pub fn help(self) -> &'static str {
                match self { $($(Self::$name => $help,)*)* }
            }
        }
    };
}

commands! {
    Screens {
        Overview "1" "What is broken, and since when",
        Traffic "2" "What is flowing",
        Topics "3" "Topics, with rates and backlog",
        Functions "4" "The function graph and its bottleneck",
        Defaults "5" "Edit the producer defaults beside a preview",
        History "6" "Every change, and rolling one back",
        Subscriptions "7" "Subscriptions, and why one is stuck",
        Consumers "8" "Consumers, and why one is idle",
        Producers "9" "Producers and their batching",
        Connections "0" "Client connections",
        Namespaces "N" "Tenants and namespaces, with their topics' sums",
        Tenants "" "The same screen as namespaces",
        Rollout "R" "The latest rollout, before and after",
    }
    Moving {
        Up "up k" "Move up",
        Down "down j" "Move down",
        Left "left h" "Previous value or pane",
        Right "right l" "Next value or pane",
        PageUp "pageup ctrl-b" "Move up a page",
        PageDown "pagedown ctrl-f" "Move down a page",
        Top "home g" "Go to the top",
        Bottom "end G" "Go to the bottom",
        NextPane "tab" "Next pane or tab",
        PreviousPane "backtab" "Previous pane or tab",
        Open "enter" "Open what is selected",
        Back "esc" "Clear the filter, or go back",
    }
    General {
        Command ":" "Run a command by name",
        Filter "/" "Filter what is on screen",
        Help "?" "Show the keys",
        Copy "c" "Copy the selection, over SSH too",
        Export "E" "Save this view to a JSON file",
        Theme "" "Switch theme, as in :theme light",
        Confirm "y" "Answer yes to a question",
        Suspend "ctrl-z" "Suspend to the shell",
        Quit "q ctrl-c" "Quit",
    }
    Looking {
        Sort "s" "Sort by the next column",
        Reverse "S" "Reverse the order",
        Freeze "space" "Freeze the traffic, or follow it again",
        Journey "t" "Trace the message from produce to ack",
        Find "f" "Trace a message by its key or id",
        Watch "w" "Watch the selection's traffic",
        Peek "p" "Read a message without consuming it",
        Hex "x" "Show the payload as hex, or decoded",
        Precedence "m" "Switch precedence mode",
        Conflicts "m" "Switch what to do about later changes",
        Discard "u" "Discard the edits",
        Plan "a" "Plan the rollout of these defaults",
        Include "space" "Leave the function out of the plan, or put it back",
        Canary "n" "Set how many functions go first",
        WatchTime "w" "Set how long each wave is watched",
        Reason "r" "Give the reason for the history",
    }
    Changing {
        Publish "P" "Publish a test message",
        Skip "K" "Skip messages",
        ResetCursor "r" "Move the subscription's cursor",
        ClearBacklog "C" "Clear the backlog",
        Unload "U" "Disconnect the topic's clients, which reconnect",
        Delete "D" "Delete what is selected",
        Start "a" "Start the function",
        Stop "x" "Stop the function",
        Restart "r" "Restart the function",
        Scale "n" "Change the number of instances",
        Trigger "P" "Call the function with a test message",
        Save "w" "Save the defaults without rolling them out",
        Apply "a" "Roll the plan out",
        Pause "p" "Pause the rollout, or resume it",
        Abort "x" "Abort the rollout and revert it",
        Rollback "u" "Roll the change back",
    }
}

impl Command {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether it works on every screen without being offered.
    pub fn is_global(self) -> bool {
        !matches!(self.group(), Group::Looking | Group::Changing)
    }
}

/// A command that a screen takes now, as the key bar words it.
#[derive(Debug, Clone)]
pub struct Offer {
    pub command: Command,
    pub label: &'static str,
    /// Why it cannot run just now.
    pub obstacle: Option<&'static str>,
}

impl Command {
    pub fn offer(self, label: &'static str) -> Offer {
        Offer { command: self, label, obstacle: None }
    }
}

impl Offer {
    /// Disables the offer, saying `why`, when `blocked`.
    pub fn unless(mut self, blocked: bool, why: &'static str) -> Self {
        self.obstacle = self.obstacle.or(blocked.then_some(why));
        self
    }
}
