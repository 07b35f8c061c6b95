//! Executions take turns, so that a flood becomes a few merges and releases instead of a race of thousands.
//!
//! Turns only save work: every step is safe to run at the same time as any other. An execution that finds a turn
//! taken either waits, or marks it as wanted and ends. Its holder then starts that step again, so no wake-up is
//! lost, and the rest of the flood only reads the mark.

use chrono::TimeDelta;
use landfall_domain::{Result, Time, now};
use landfall_store::{Lake, Record};
use serde::{Deserialize, Serialize};

use crate::{Step, Work};

const TURNS: &str = "turn";
/// No function runs longer, so a holder that crashed loses its turn after this.
pub(crate) const LONGEST: TimeDelta = TimeDelta::minutes(15);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Turn {
    holder: String,
    until: Time,
    wanted: Option<Wanted>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Wanted {
    /// The earliest arrival that waits on it.
    pub since: Option<Time>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Asked {
    Taken,
    /// Ask again later.
    Busy,
    /// The holder will see to it.
    HandedOver,
}

/// The turns of which a step needs one.
pub(crate) struct Turns<'a> {
    lake: &'a Lake,
    work: &'a Work,
    names: Vec<String>,
    /// Whether any execution's step can stand in for this one's.
    shared: bool,
}

impl<'a> Turns<'a> {
    /// Each source has `width` turns at staging, so a busy one cannot take another's.
    pub fn of(lake: &'a Lake, work: &'a Work, width: u32) -> Self {
        let source = &work.source;
        let (names, shared) = match (work.next, &work.copy) {
            (Step::Stage, _) if work.piece.is_some() => (Vec::new(), false),
            (Step::Stage, _) if !work.batches.is_empty() => {
                ((0..width).map(|n| format!("Stage/{source}/{n}")).collect(), false)
            }
            (Step::Copy, Some(version)) => {
                let file = landfall_domain::Digest::of_parts([&version.file, &version.name]);
                (vec![format!("Copy/{source}/{file:.24}")], true)
            }
            (Step::Stage | Step::Integrate, _) => (vec![format!("{:?}/{source}", work.next)], true),
            // A sweep or a release that is under way has state of its own.
            (step, _) => (vec![format!("{step:?}")], work.sweep.is_none() && work.query.is_none()),
        };
        Self { lake, work, names, shared }
    }

    fn read(&self) -> Result<Vec<(&str, Record<Turn>)>> {
        let names: Vec<&str> = self.names.iter().map(String::as_str).collect();
        let items = self.lake.ledger.get(TURNS, &names)?;
        let turns =
            items.iter().map(|item| item.as_ref().map_or_else(|| Ok(Record::new(Turn::default())), Record::parse));
        names.into_iter().zip(turns).map(|(name, turn)| Ok((name, turn?))).collect()
    }

    pub fn ask(&self) -> Result<Asked> {
        let (id, since) = (&self.work.id, self.work.since);
        loop {
            let mut turns = self.read()?;
            fastrand::shuffle(&mut turns);
            // One that this execution held before a retry, else a free one, else any.
            let best = turns.into_iter().min_by_key(|(_, turn)| (turn.holder != *id, turn.until > now()));
            let Some((name, mut turn)) = best else { return Ok(Asked::Taken) };
            let asked = if turn.holder == *id || turn.until <= now() {
                (turn.holder, turn.until) = (id.clone(), now() + LONGEST);
                Asked::Taken
            } else if self.work.awaited || !self.shared {
                return Ok(Asked::Busy);
            } else {
                let earlier = turn.wanted.and_then(|wanted| wanted.since);
                let wanted = Some(Wanted { since: since.into_iter().chain(earlier).min() });
                if std::mem::replace(&mut turn.wanted, wanted) == wanted {
                    return Ok(Asked::HandedOver);
                }
                Asked::HandedOver
            };
            if self.lake.write(vec![turn.write(TURNS, name)?])? {
                return Ok(asked);
            }
        }
    }

    /// Ends this execution's turn, if it has one, and says whether another execution wanted it meanwhile.
    pub fn end(&self) -> Result<Option<Wanted>> {
        loop {
            let Some((name, mut turn)) = self.read()?.into_iter().find(|(_, turn)| turn.holder == self.work.id) else {
                return Ok(None);
            };
            let wanted = std::mem::take(&mut turn.value).wanted;
            if self.lake.write(vec![turn.write(TURNS, name)?])? {
                return Ok(wanted);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use landfall_domain::BatchId;

    use super::*;

    fn work(id: &str, next: Step, source: &str) -> Work {
        let batches = vec![BatchId::new(source, id, "1", 0)];
        Work { id: id.into(), next, source: source.into(), batches, ..Work::default() }
    }

    #[test]
    fn a_holder_learns_that_its_turn_was_wanted() {
        let root = tempfile::tempdir().unwrap();
        let lake = Lake::local(root.path()).unwrap();
        let (first, since) = (work("a", Step::Integrate, "t"), Some(now()));
        let second = Work { since, ..work("b", Step::Integrate, "t") };
        let turns = |work| Turns::of(&lake, work, 2);
        assert_eq!(turns(&first).ask(), Ok(Asked::Taken));
        assert_eq!(turns(&second).ask(), Ok(Asked::HandedOver));
        assert_eq!(Turns::of(&lake, &Work { awaited: true, ..second.clone() }, 2).ask(), Ok(Asked::Busy));
        assert_eq!(turns(&first).ask(), Ok(Asked::Taken), "a retry takes its turn back");
        assert_eq!((turns(&second).end(), turns(&first).end()), (Ok(None), Ok(Some(Wanted { since }))));
        assert_eq!((turns(&second).ask(), turns(&second).end()), (Ok(Asked::Taken), Ok(None)));
    }

    #[test]
    fn a_busy_source_leaves_the_others_their_turns() {
        let root = tempfile::tempdir().unwrap();
        let lake = Lake::local(root.path()).unwrap();
        let ask = |id, source| Turns::of(&lake, &work(id, Step::Stage, source), 2).ask().unwrap();
        let asked = [ask("a", "busy"), ask("b", "busy"), ask("c", "busy"), ask("d", "quiet")];
        assert_eq!(asked, [Asked::Taken, Asked::Taken, Asked::Busy, Asked::Taken]);
    }
}
