//! The preview of a rollback.

use ratatui::layout::Rect;
use serde_json::{Value, json};

use super::{diff_lines, remarks};
use crate::console::canvas::Canvas;
use crate::console::command::{Command, Offer};
use crate::console::screen::{Context, Screen};
use crate::console::screens::fact;
use crate::console::text::{Line, line};
use crate::console::theme::Tone;
use crate::console::widgets::pager::Pager;
use crate::control::changes::{OnConflict, Revision, RollbackPlan, RollbackRequest};
use crate::control::cluster::figures::counted;

pub struct RollbackScreen {
    revision: u64,
    on_conflict: OnConflict,
    plan: Option<RollbackPlan>,
    pager: Pager,
}

impl RollbackScreen {
    pub fn new(revision: u64) -> Self {
        Self { revision, on_conflict: OnConflict::Refuse, plan: None, pager: Pager::default() }
    }

    fn request(&self) -> RollbackRequest {
        let based_on = self.plan.as_ref().map(|plan| plan.revision);
        RollbackRequest { revision: Some(self.revision), on_conflict: self.on_conflict, based_on, ..Default::default() }
    }

    fn confirm(&self, plan: &RollbackPlan, cx: &mut Context) {
        let defaults = if plan.defaults.is_some() { "the defaults and " } else { "" };
        let functions = counted(plan.functions.len() as u64, "function");
        let effect = vec![
            line(Tone::Plain, format!("This restores {defaults}{functions} at once, with no message lost.")),
            line(Tone::Muted, "The rollback becomes a new revision."),
        ];
        let request = self.request();
        cx.confirm(format!("Roll back revision {}?", self.revision), effect, |cx| {
            cx.notice(Tone::Accent, "Rolling back…");
            cx.request(
                async |control| control.rollback(request).await,
                |done: Revision, cx| {
                    cx.go(Command::History, None);
                    cx.notice(Tone::Good, format!("Rolled back, as revision {}.", done.revision));
                },
            );
        });
    }
}

impl Screen for RollbackScreen {
    fn title(&self) -> String {
        format!("Roll back revision {}", self.revision)
    }

    fn offers(&self) -> Vec<Offer> {
        let plan = self.plan.as_ref();
        let rollback =
            (Command::Rollback.offer("roll back").unless(plan.is_none(), "The preview is still being made."))
                .unless(plan.is_some_and(|plan| !plan.errors.is_empty()), "It is refused, for the reason shown.");
        let conflicts =
            plan.filter(|plan| !plan.conflicts.is_empty()).map(|_| Command::Conflicts.offer("keep or overwrite"));
        [rollback].into_iter().chain(conflicts).collect()
    }

    fn refresh(&mut self, cx: &mut Context) {
        if self.plan.is_none() {
            let (request, asked) = (self.request(), self.on_conflict);
            cx.load(
                "preview",
                async |control| control.plan_rollback(request).await,
                move |screen: &mut Self, plan, _| {
                    screen.plan = Some(plan).filter(|_| screen.on_conflict == asked);
                },
            );
        }
    }

    fn update(&mut self, command: Command, cx: &mut Context) {
        match command {
            Command::Rollback => self.plan.iter().for_each(|plan| self.confirm(plan, cx)),
            Command::Conflicts => {
                self.on_conflict =
                    if self.on_conflict == OnConflict::Keep { OnConflict::Overwrite } else { OnConflict::Keep };
                self.plan = None;
                cx.refresh();
            }
            _ => self.pager.update(command),
        }
    }

    fn view(&self, canvas: &mut Canvas, area: Rect) {
        let inside = canvas.titled(area, "Rollback preview");
        let Some(plan) = &self.plan else { return };
        let undone = &plan.undoes;
        let mut lines = vec![fact(
            "Undoes",
            format!("revision {}, by {} at {}", undone.revision, undone.author, canvas.date(undone.time)),
        )];
        if !plan.conflicts.is_empty() {
            let choice = match self.on_conflict {
                OnConflict::Refuse => format!("press {} to keep or overwrite them", canvas.key(Command::Conflicts)),
                OnConflict::Keep => "they are kept".into(),
                OnConflict::Overwrite => "they are overwritten".into(),
            };
            lines.push(fact("Later changes", choice));
        }
        let conflicts: Vec<_> = plan.conflicts.iter().map(ToString::to_string).collect();
        lines.extend(remarks(&[], &conflicts, "").chain(remarks(&plan.errors, &plan.warnings, "")));
        lines.push(Line::default());
        lines.extend(diff_lines(plan.defaults.as_ref(), &plan.functions));
        self.pager.draw(canvas, inside, lines, 2);
    }

    fn export(&self) -> Value {
        json!(self.plan)
    }
}
