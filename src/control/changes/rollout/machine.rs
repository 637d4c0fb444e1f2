//! A rollout as a state machine: it is told the time and what was seen, and says what to do next.

use jiff::Timestamp;

use super::gates::Window;
use super::{FunctionProgress, Phase, RolloutState, RolloutStatus};
use crate::control::changes::plan::Target;
use crate::control::changes::{Change, Reading, Swap};
use crate::defaults::{Evidence, Resolved, added_delay_bound_ms};

const MAX_BASELINE_MS: u64 = 3_000;
/// How often errors are looked for during a watch.
const TICK_MS: u64 = 250;
const WAVE_GROWTH: usize = 10;

/// What the driver does next. Functions are given by their index in the status.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// Read these functions' counters, for [`Rollout::read`].
    Read(Vec<usize>),
    /// Swap these functions' producers, for [`Rollout::applied`].
    Apply(Vec<usize>),
    /// Check these functions' entries since their swap, for [`Rollout::inspected`].
    Inspect(Vec<usize>),
    /// Wait this many milliseconds, or until an operator steps in.
    Wait(u64),
    /// Every wave has passed.
    Commit,
    /// Put back these functions, because of the status's `failure`.
    Revert(Vec<usize>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Step {
    Start,
    Baseline { until: u64 },
    FormWaves,
    NextWave,
    Swap,
    BeginWatch,
    Watch { until: u64 },
    Inspect,
    Judge,
}

/// A reading, and when it was taken.
type Stamped = (u64, Reading);

struct Tracked {
    target: Target,
    first: Option<Stamped>,
    at_swap: Option<Stamped>,
    latest: Option<Stamped>,
    /// Set from the moment that a swap is asked for, since a failed one may have stored the settings.
    is_touched: bool,
    seen_on_wire: bool,
}

impl Tracked {
    /// Whether its producers will be swapped, so that there is something to watch.
    fn is_live(&self) -> bool {
        self.target.member.running && self.target.after.values != self.target.member.producer.settings.values
    }

    fn before(&self) -> Option<Window> {
        window(self.first?, self.at_swap.or(self.latest)?)
    }

    fn after(&self) -> Option<Window> {
        window(self.at_swap?, self.latest?)
    }
}

fn window((from_ms, first): Stamped, (to_ms, last): Stamped) -> Option<Window> {
    Some(Window { first, last, seconds: to_ms.checked_sub(from_ms)? as f64 / 1000.0 })
}

pub struct Rollout {
    pub status: RolloutStatus,
    tracked: Vec<Tracked>,
    step: Step,
    is_paused: bool,
    last_read: u64,
}

impl Rollout {
    /// `status` has no functions yet. Times from here on are milliseconds since its start.
    pub fn new(mut status: RolloutStatus, targets: Vec<Target>) -> Self {
        let progress = |target: &Target| FunctionProgress {
            name: target.member.name.clone(),
            wave: 0,
            phase: Phase::Waiting,
            changes: Change::of_function(&target.member.producer.settings, &target.after),
            before: None,
            after: None,
            prediction: target.prediction,
            observed: None,
            pause_ms: None,
            note: None,
        };
        status.functions = targets.iter().map(progress).collect();
        let track = |target| Tracked {
            target,
            first: None,
            at_swap: None,
            latest: None,
            is_touched: false,
            seen_on_wire: false,
        };
        Self {
            status,
            tracked: targets.into_iter().map(track).collect(),
            step: Step::Start,
            is_paused: false,
            last_read: 0,
        }
    }

    pub fn target(&self, index: usize) -> (&str, &Resolved) {
        let target = &self.tracked[index].target;
        (&target.member.name, &target.after)
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.show_state();
    }

    /// Makes the rollout revert. The first cause is the one reported.
    pub fn fail(&mut self, why: String) {
        self.status.failure.get_or_insert(why);
        self.show_state();
    }

    pub fn next(&mut self, now: u64) -> Action {
        loop {
            if self.status.failure.is_some() {
                self.status.until = None;
                return Action::Revert(self.which(|tracked, _| tracked.is_touched));
            }
            let action = self.advance(now);
            self.show_state();
            if let Some(action) = action {
                return action;
            }
        }
    }

    fn advance(&mut self, now: u64) -> Option<Action> {
        let watch_ms = self.status.options.watch_ms;
        let wave = self.status.wave;
        let watched = self.which(|tracked, progress| tracked.is_live() && progress.wave == wave);
        let (step, action) = match self.step {
            Step::Start => {
                let live = self.which(|tracked, _| tracked.is_live());
                let until = now + if live.is_empty() { 0 } else { (watch_ms / 2).min(MAX_BASELINE_MS) };
                (Step::Baseline { until }, Some(Action::Read(live)))
            }
            Step::Baseline { until } if now < until => return Some(Action::Wait(until - now)),
            Step::Baseline { .. } => (Step::FormWaves, Some(Action::Read(self.which(|tracked, _| tracked.is_live())))),
            Step::FormWaves => {
                self.form_waves();
                (Step::NextWave, None)
            }
            Step::NextWave if self.is_paused => return Some(self.keep_watch(now, u64::MAX)),
            Step::NextWave if wave == self.status.waves => return Some(Action::Commit),
            Step::NextWave => {
                self.status.wave += 1;
                (
                    Step::Swap,
                    Some(Action::Read(self.which(|tracked, progress| tracked.is_live() && progress.wave == wave + 1))),
                )
            }
            Step::Swap => {
                let members = self.which(|_, progress| progress.wave == wave);
                for &index in &members {
                    let tracked = &mut self.tracked[index];
                    (tracked.at_swap, tracked.is_touched) = (tracked.latest, true);
                    self.status.functions[index].phase = Phase::Swapping;
                }
                (Step::BeginWatch, Some(Action::Apply(members)))
            }
            Step::BeginWatch if watched.is_empty() || watch_ms == 0 => (Step::Judge, None),
            Step::BeginWatch => (Step::Watch { until: now + watch_ms }, None),
            Step::Watch { until } if now < until => return Some(self.keep_watch(now, until)),
            Step::Watch { .. } => (Step::Inspect, Some(Action::Read(watched))),
            Step::Inspect => (Step::Judge, Some(Action::Inspect(watched))),
            Step::Judge => {
                watched.into_iter().for_each(|index| self.judge(index));
                (Step::NextWave, None)
            }
        };
        self.step = step;
        action
    }

    /// Looks for errors in every function swapped so far, once a tick.
    fn keep_watch(&mut self, now: u64, until: u64) -> Action {
        let due = self.last_read + TICK_MS;
        if now < due {
            return Action::Wait(due.min(until) - now);
        }
        self.last_read = now;
        Action::Read(self.which(|tracked, _| tracked.is_live() && tracked.is_touched))
    }

    /// The quietest functions that have traffic go first: they risk the least, and an idle one proves nothing.
    fn form_waves(&mut self) {
        let mut order: Vec<usize> = (0..self.tracked.len()).collect();
        order.sort_by_key(|&index| {
            let tracked = &self.tracked[index];
            let received = tracked.before().map_or(0, |window| window.rise(|reading| reading.received));
            (!tracked.is_live(), received == 0, received)
        });
        let options = self.status.options;
        let growing = std::iter::successors(Some(WAVE_GROWTH), |size| Some(size.saturating_mul(WAVE_GROWTH)));
        let later = growing.map(|size| options.wave.unwrap_or(size).max(1));
        let mut rest = &order[..];
        for size in Some(options.canary).filter(|&canary| canary > 0).into_iter().chain(later) {
            if rest.is_empty() {
                break;
            }
            let members;
            (members, rest) = rest.split_at(size.min(rest.len()));
            self.status.waves += 1;
            members.iter().for_each(|&index| self.status.functions[index].wave = self.status.waves);
        }
    }

    pub fn read(&mut self, now: u64, index: usize, reading: Reading) {
        let tracked = &mut self.tracked[index];
        tracked.first.get_or_insert((now, reading));
        tracked.latest = Some((now, reading));
        let (before, after) = (tracked.before(), tracked.after());
        let progress = &mut self.status.functions[index];
        progress.before = before.filter(|window| window.seconds > 0.0).map(|window| window.vitals());
        progress.after = after.map(|window| window.vitals());
        if let (Some(before), Some(after), 1..) = (before, after, self.status.options.watch_ms)
            && let Err(why) = self.status.options.gates.check_errors(&before, &after)
        {
            self.fail_function(index, why);
        }
    }

    pub fn applied(&mut self, index: usize, swap: Result<Swap, String>) {
        let is_live = self.tracked[index].is_live();
        let progress = &mut self.status.functions[index];
        match swap {
            Ok(swap) if is_live && !swap.opened => {
                self.fail_function(
                    index,
                    "its new producer cannot reach its topic; see `parkes functions status`".into(),
                );
            }
            Ok(swap) if is_live => {
                progress.phase = Phase::Watching;
                progress.pause_ms = Some(swap.pause_micros as f64 / 1000.0);
                progress.note =
                    (!swap.drained).then(|| "its old producer was stuck; the new one took its sends".into());
            }
            Ok(_) => progress.phase = Phase::Applied,
            Err(why) => self.fail_function(index, format!("the swap failed: {why}")),
        }
    }

    pub fn inspected(&mut self, index: usize, evidence: Evidence) {
        match evidence {
            Evidence::Nothing => {}
            Evidence::Agrees(footprint) => {
                self.tracked[index].seen_on_wire = true;
                self.status.functions[index].observed = Some(footprint);
            }
            Evidence::Contradicts(how) => self.fail_function(index, format!("wire check: {how}")),
        }
    }

    pub fn reverted(&mut self, index: usize) {
        let progress = &mut self.status.functions[index];
        if progress.phase != Phase::Failed {
            progress.phase = Phase::RolledBack;
        }
    }

    fn judge(&mut self, index: usize) {
        let tracked = &self.tracked[index];
        let Target { member, after: settings, prediction } = &tracked.target;
        let bound = added_delay_bound_ms(&member.producer.settings.values, &settings.values);
        // An input waits for its slowest output, so it may see up to twice a message's mean delay.
        let added_delay_ms = prediction.map_or(bound, |prediction| (2.0 * prediction.added_delay_ms).clamp(0.0, bound));
        let verdict = match (tracked.before(), tracked.after(), self.status.options.watch_ms) {
            (Some(before), Some(after), 1..) => self.status.options.gates.check_flow(&before, &after, added_delay_ms),
            _ => Ok(()),
        };
        match verdict {
            Ok(()) => {
                self.status.functions[index].phase = if tracked.seen_on_wire { Phase::Verified } else { Phase::Applied }
            }
            Err(why) => self.fail_function(index, why),
        }
    }

    pub fn fail_function(&mut self, index: usize, why: String) {
        let progress = &mut self.status.functions[index];
        let failure = format!("{}: {why}", progress.name);
        (progress.phase, progress.note) = (Phase::Failed, Some(why));
        self.fail(failure);
    }

    fn which(&self, is_wanted: impl Fn(&Tracked, &FunctionProgress) -> bool) -> Vec<usize> {
        (0..self.tracked.len())
            .filter(|&index| is_wanted(&self.tracked[index], &self.status.functions[index]))
            .collect()
    }

    fn show_state(&mut self) {
        self.status.state = match self.step {
            _ if self.status.failure.is_some() => RolloutState::RollingBack,
            _ if self.is_paused => RolloutState::Paused,
            Step::Start | Step::Baseline { .. } => RolloutState::Measuring,
            _ => RolloutState::Running,
        };
        self.status.until = match self.step {
            Step::Baseline { until } | Step::Watch { until } => {
                Timestamp::from_millisecond(self.status.started.as_millisecond().saturating_add_unsigned(until)).ok()
            }
            _ => None,
        };
    }
}
