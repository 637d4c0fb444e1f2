//! One batch, from the choice of its calls to the parcel for the outbox.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::instance::{Instance, Interruption};
use super::packing;
use super::parcel::{Acks, Input, Parcel};
use super::selection::{Selection, notice_seeks};
use crate::client::Message;
use crate::function::{Counters, Guarantee};
use crate::worker::Error;
use crate::worker::runtime::{BATCH_TIME, Calls, Effects, Runtime};
use crate::worker::state::Draft;

/// A call is never cut off sooner, whatever `timeoutMs` says: a first call may have classes or modules to load.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(1);

impl Instance {
    /// Runs `inputs`, which share a consumer. Those that are not done afterwards are back in the inbox.
    pub(super) async fn process(&mut self, runtime: &mut Runtime, mut inputs: Vec<Input>) -> Result<(), Interruption> {
        let shared = self.shared.clone();
        let (config, state) = (&shared.definition.config, &shared.deployment.state);
        let positions = (config.guarantee() == Guarantee::EffectivelyOnce).then_some(&**state);
        let at_most_once = config.guarantee() == Guarantee::AtMostOnce;
        let consumer = &self.inbox.consumers[inputs.first().map_or(0, |input| input.consumer as usize)];
        if positions.is_some() {
            notice_seeks(&inputs, state, consumer).await?;
        } else if at_most_once && !inputs.is_empty() {
            consumer.ack_all(inputs.iter().map(|input| &input.message));
            consumer.flush_acks().await?;
        }
        // A conflict means calling again, which at-most-once must never do. Its first batch shows if it reads state.
        let may_read = self.reads_state || self.next_ticket == 0 || config.deduplication_property.is_some();
        let mut turn = if at_most_once && may_read { Some(state.turn.lock().await) } else { None };
        loop {
            let (started, generation) = (Instant::now(), state.generation());
            // With several instances the worker must see each batch's reads, to tell real conflicts from others.
            let cached =
                self.cached_generation.take().filter(|&known| config.parallelism() == 1 && known == generation);
            let mut draft = Draft::new(state.clone(), cached.filter(|_| self.reads_state));
            let selection = Selection::new(&inputs, config, positions, &mut draft)?;
            let mut effects = match self.call(runtime, &inputs, &selection, draft, cached.is_some()).await {
                Ok(effects) => effects,
                Err(error) => {
                    self.survive_crash(inputs, &error);
                    return Err(Interruption::Crash(error));
                }
            };
            let (returned, done) = (effects.results.len(), selection.done(effects.results.len(), inputs.len()));
            let outputs = packing::pack(&self.launch, self.output.as_ref(), &inputs[..done], &selection, &effects);

            if turn.is_none() {
                turn = Some(state.turn.lock().await);
            }
            let place = self.parcels.clone().reserve_owned().await.map_err(Error::failed)?;
            let is_undisturbed = generation == state.generation();
            let draft = std::mem::replace(&mut effects.draft, Draft::new(state.clone(), None));
            self.reads_state |= draft.has_read();
            let Some(changes) = state.apply(draft, &selection.advances(&inputs[..done]))? else {
                if at_most_once {
                    self.launch.report("a batch was dropped, because its state changed during the calls");
                    return Ok(());
                }
                // The turn is kept, so the second try cannot conflict.
                continue;
            };
            self.cached_generation = (is_undisturbed && effects.failure.is_none()).then_some(changes.generation);

            self.answer_triggers(&inputs, &selection, &effects);
            let mut rest = inputs.split_off(done);
            let failed = effects.failure.take().map(|(_, reason)| ((!rest.is_empty()).then(|| rest.remove(0)), reason));
            self.put_back(done, rest);
            let dead_letters = selection.dead_letters.iter().filter(|&&index| (index as usize) < done).count();
            self.launch.meter.count(Counters {
                received: (returned + usize::from(matches!(failed, Some((Some(_), _))))) as u64,
                processed: returned as u64,
                duplicates: (done - returned - dead_letters) as u64,
                process_micros: if selection.calls.is_empty() { 0 } else { started.elapsed().as_micros() as u64 },
                ..Counters::default()
            });
            if returned + dead_letters > 0 && std::mem::take(&mut self.streak) > 0 {
                self.launch.meter.set_error(None);
            }
            let acks = self.acks(&inputs, &selection, &effects);
            place.send(Parcel { changes, ..Parcel::new(Some(self.sender.clone()), inputs, acks, outputs, started) });
            if let Some((input, reason)) = failed {
                self.launch.log.write(self.launch.instance, &format!("ERROR {reason}"));
                self.launch.meter.user_error(&reason);
                input.into_iter().for_each(|input| self.fail(input, &reason, true));
            }
            return Ok(());
        }
    }

    async fn call(
        &mut self,
        runtime: &mut Runtime,
        inputs: &[Input],
        selection: &Selection,
        draft: Draft,
        keeps_state: bool,
    ) -> Result<Effects, Error> {
        let (launch, config) = (&self.launch, self.launch.config());
        let messages: Vec<&Message> = selection.calls.iter().map(|&index| &inputs[index as usize].message).collect();
        let spec = config.specs().nth(inputs.first().map_or(0, |input| input.consumer as usize));
        let first_ticket = self.next_ticket;
        self.next_ticket += messages.len() as u64;
        messages.first().into_iter().for_each(|first| launch.meter.begin_calls(first));
        let calls = Calls { input: spec.map_or("", |(name, _)| name), messages: &messages, first_ticket, keeps_state };
        // The allowance grows with each failure, so a call that is merely slow gets through in the end, as on Pulsar.
        let allowance = config.timeout().zip(inputs.first());
        let allowance =
            allowance.map(|(limit, first)| limit.max(SHORTEST_TIMEOUT).saturating_mul(1 << first.failures.min(6)));
        let late =
            |_| Error::failed(format!("a call was ended after {:?}, as timeoutMs asks", allowance.unwrap_or_default()));
        let call = runtime.call(calls, Effects::new(draft));
        let outcome = timeout(allowance.unwrap_or(Duration::MAX).saturating_add(BATCH_TIME), call).await;
        launch.meter.end_calls();
        let mut effects = outcome.map_err(late)??;

        if !config.acks_for_itself() {
            let failed = effects
                .settled
                .drain(..)
                .filter(|(_, acked)| !acked)
                .filter_map(|(ticket, _)| ticket.checked_sub(first_ticket));
            failed.min().into_iter().for_each(|call| effects.fail(call as u32, "the function failed its record"));
        }
        let chunking = self.shared.deployment.settings.borrow().settings.values.chunking_enabled;
        packing::refuse_oversized(launch, chunking, &mut effects);
        effects.discard_failed();
        effects.failure.iter_mut().for_each(|(_, reason)| *reason = launch.log.masked(reason));
        Ok(effects)
    }

    fn answer_triggers(&self, inputs: &[Input], selection: &Selection, effects: &Effects) {
        let triggers = &self.shared.deployment.triggers;
        if !triggers.any() {
            return;
        }
        let results = (0..).zip(&effects.results).map(|(call, result)| {
            let record = effects.publishes.iter().find(|publish| publish.call == call && publish.is_result);
            Ok(result.as_deref().or(record.and_then(|record| record.payload.as_deref())))
        });
        for (&index, answer) in
            selection.calls.iter().zip(results.chain(effects.failure.iter().map(|(_, reason)| Err(reason))))
        {
            if let Some(waiting) = triggers.take(&inputs[index as usize].message) {
                let _ = waiting.send(answer.map(|result| result.map(Vec::from)).map_err(String::clone));
            }
        }
    }

    fn acks(&mut self, done: &[Input], selection: &Selection, effects: &Effects) -> Acks {
        let config = self.launch.config();
        if !config.acks_for_itself() {
            return match config.guarantee() {
                Guarantee::EffectivelyOnce => Acks::Cumulative,
                Guarantee::AtMostOnce => Acks::Listed(Vec::new()),
                _ => Acks::Each,
            };
        }
        let (first_ticket, patience) = (self.next_ticket - selection.calls.len() as u64, config.timeout());
        for (ticket, &index) in (first_ticket..).zip(&selection.calls[..effects.results.len()]) {
            self.inbox.await_ack(done[index as usize].clone(), ticket, patience);
        }
        let dead_letters = selection.dead_letters.iter().filter_map(|&index| done.get(index as usize));
        let mut acks: Vec<_> = dead_letters.map(|input| (input.consumer, input.message.ack_id())).collect();
        for &(ticket, acked) in &effects.settled {
            match self.inbox.claim(ticket) {
                Some(input) if acked => acks.push((input.consumer, input.message.ack_id())),
                Some(input) => self.fail(input, "the function failed its record", false),
                None => {}
            }
        }
        Acks::Listed(acks)
    }
}
