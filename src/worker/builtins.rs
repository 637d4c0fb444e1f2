//! The functions that come with Parkes: a game's scores on their way to a leaderboard, and two for trying things out.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{BoxError, Builtins, Context};

type Outcome = Result<Option<Vec<u8>>, BoxError>;

const TOP_KEY: &str = "top";

impl Builtins {
    pub fn standard() -> Self {
        Self::default()
            .with("identity", || identity)
            .with("delay", || delay)
            .with("check-score", || check_score)
            .with("add-bonus", || add_bonus)
            .with("leaderboard", || leaderboard)
            .with("top-players", || top_players)
    }
}

#[derive(Deserialize)]
struct Score {
    player: String,
    score: u32,
    /// The score with its bonus.
    points: Option<u64>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Standing {
    player: String,
    total: i64,
}

impl Score {
    fn parse(input: &[u8]) -> Result<Self, BoxError> {
        serde_json::from_slice(input).map_err(|error| format!("not a score: {error}").into())
    }
}

fn identity(input: &[u8], _: &mut Context<'_>) -> Outcome {
    Ok(Some(input.into()))
}

fn delay(input: &[u8], context: &mut Context<'_>) -> Outcome {
    std::thread::sleep(Duration::from_millis(context.config("millis")?.unwrap_or(100)));
    identity(input, context)
}

/// Fails on what is not a score, and drops those above `maxScore`.
fn check_score(input: &[u8], context: &mut Context<'_>) -> Outcome {
    let Score { player, score, .. } = Score::parse(input)?;
    if context.config("maxScore")?.is_some_and(|most: u32| score > most) {
        context.log(&format!("dropped {player}'s score of {score}"));
        return Ok(None);
    }
    identity(input, context)
}

fn add_bonus(input: &[u8], context: &mut Context<'_>) -> Outcome {
    let points = f64::from(Score::parse(input)?.score) * context.config("multiplier")?.unwrap_or(1.0);
    let mut fields: Map<String, Value> = serde_json::from_slice(input)?;
    fields.insert("points".into(), (points.round() as u64).into());
    Ok(Some(serde_json::to_vec(&fields)?))
}

/// Keeps a counter for each player, and outputs its new total.
fn leaderboard(input: &[u8], context: &mut Context<'_>) -> Outcome {
    let Score { player, score, points } = Score::parse(input)?;
    context.add_to_counter(&player, points.unwrap_or(score.into()).try_into()?)?;
    Ok(Some(serde_json::to_vec(&Standing { total: context.counter(&player)?, player })?))
}

/// Keeps the best `size` standings, and outputs them whenever they change.
fn top_players(input: &[u8], context: &mut Context<'_>) -> Outcome {
    let standing: Standing = serde_json::from_slice(input).map_err(|error| format!("not a standing: {error}"))?;
    let before = context.state(TOP_KEY)?;
    let mut top: Vec<Standing> = before.as_deref().map_or(Ok(Vec::new()), serde_json::from_slice)?;
    top.retain(|other| other.player != standing.player);
    top.insert(top.partition_point(|other| other.total >= standing.total), standing);
    top.truncate(context.config("size")?.unwrap_or(10));
    let after = serde_json::to_vec(&top)?;
    if before.as_ref() == Some(&after) {
        return Ok(None);
    }
    context.put_state(TOP_KEY, &after)?;
    Ok(Some(after))
}
