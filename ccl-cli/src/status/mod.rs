//! `ccl status`.

mod summary;
mod table;

use crate::output;
use anyhow::Result;
use ccl::status::{self, Condition, Member, Observation, Observed, ObservedRank, Verdict};
use serde_json::{Value, json};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let observation = status::observe()?;
    output::print(if arguments.json {
        format!("{:#}", as_json(&observation))
    } else {
        as_text(&observation)
    })?;
    Ok(ExitCode::SUCCESS)
}

/// A rank's state, in one word.
fn state(observed: &Observed, rank: &ObservedRank) -> &'static str {
    match rank.condition {
        Condition::Dead => "dead",
        Condition::Stopped => "stopped",
        _ if rank.failure.is_some() => "failed",
        Condition::Left => "left",
        _ if observed.is_joining => "joining",
        Condition::Waiting(..) => "waiting",
        Condition::Running => "running",
    }
}

fn as_text(Observation { communicators: all, of_other_versions, .. }: &Observation) -> String {
    let mut paragraphs = Vec::new();
    for (index, observed) in all.iter().enumerate() {
        let (program, size, here) = (printable(&observed.program), observed.size, observed.ranks.len());
        let plural = if size == 1 { "" } else { "s" };
        let share = if here < size { format!(", {here} on this host") } else { String::new() };
        let mut lines = vec![format!("Communicator {}: {program}, {size} rank{plural}{share}", index + 1)];
        lines.extend(table::rows(observed));
        lines.push(summary::sentence(all, index, &status::diagnose(all, index)));
        paragraphs.push(Vec::from_iter(lines.iter().map(|line| printable(line))).join("\n  "));
    }
    if *of_other_versions > 0 {
        paragraphs.push(format!("Communicators that need another version's ccl status: {of_other_versions}"));
    }
    if paragraphs.is_empty() {
        "You have no job running on this host.".into()
    } else {
        paragraphs.join("\n\n")
    }
}

/// Names and errors come from the job, and must not drive the terminal.
fn printable(text: &str) -> String {
    let escape = |c: char| if "\\'\"".contains(c) { c.to_string() } else { c.escape_debug().to_string() };
    text.chars().map(escape).collect()
}

fn as_json(Observation { communicators: all, of_other_versions, .. }: &Observation) -> Value {
    let describe = |(index, observed): (usize, &Observed)| {
        let verdict = status::diagnose(all, index);
        let (name, culprits) = match &verdict {
            Verdict::Healthy => ("healthy", &[][..]),
            Verdict::Joining(_) => ("joining", &[][..]),
            Verdict::Mismatch(_) => ("mismatch", &[][..]),
            Verdict::Failed(_) => ("failed", &[][..]),
            Verdict::HeldUp(causes) => ("held_up", &causes[..]),
            Verdict::Deadlock(cycle) => ("deadlock", &cycle[..]),
        };
        let culprit = |it: &Member| json!({ "communicator": it.communicator + 1, "rank": it.rank });
        json!({
            "number": index + 1,
            "program": observed.program,
            "size": observed.size,
            "verdict": name,
            "summary": summary::sentence(all, index, &verdict),
            "culprits": Vec::from_iter(culprits.iter().map(culprit)),
            "ranks": Vec::from_iter(observed.ranks.iter().map(|rank| rank_as_json(observed, rank))),
        })
    };
    let communicators = Vec::from_iter(all.iter().enumerate().map(describe));
    json!({ "communicators": communicators, "of_other_versions": of_other_versions })
}

fn rank_as_json(observed: &Observed, rank: &ObservedRank) -> Value {
    let wait = wait_of(rank);
    json!({
        "rank": rank.rank,
        "pid": rank.is_pid_visible.then_some(rank.pid),
        "state": state(observed, rank),
        "waited_seconds": wait.map(|(waited, _)| waited),
        "awaited": wait.map(|(_, awaited)| awaited),
        "error": rank.failure.as_ref().map(ToString::to_string),
        "calls_started": rank.activity.started(),
        "calls_finished": rank.activity.finished,
        "activity": rank.activity.to_string(),
    })
}

/// For how many seconds a rank has waited, and for whom.
fn wait_of(rank: &ObservedRank) -> Option<(f64, &[ccl::Rank])> {
    match &rank.condition {
        Condition::Waiting(waited, awaited) if rank.failure.is_none() => {
            Some((waited.as_secs_f64(), &awaited.0))
        }
        _ => None,
    }
}
