//! Keeps a source's draft between calls.
//!
//! No commit names a draft's files yet, so upkeep must leave a source alone while it has one. A worker stamps the
//! ledger's note before it uses the draft, and upkeep gives up a draft only by changing a note that is old.

use landfall_domain::{Context, Result, Time, now};
use landfall_store::{Lake, Record, paths, unique};
use serde::{Deserialize, Serialize};

use crate::draft::{Basis, Draft};

const DRAFTS: &str = "draft";

#[derive(Default, Serialize, Deserialize)]
struct Note {
    path: Option<String>,
    /// The last merge before the draft.
    after: Option<u64>,
    used_at: Time,
}

/// The saved draft, if it starts from `basis`.
pub fn take(lake: &Lake, source: &str, basis: &Basis) -> Result<Option<Draft>> {
    loop {
        let Some(mut note) = lake.record::<Note>(DRAFTS, source)? else { return Ok(None) };
        // A later merge has committed, so nobody can commit this draft any more.
        let is_overtaken = note.after < basis.settled;
        let Some(path) = note.path.clone().filter(|_| note.after <= basis.settled) else { return Ok(None) };
        note.path.take_if(|_| is_overtaken);
        note.used_at = now();
        if lake.write(vec![note.write(DRAFTS, source)?])? {
            let content = if is_overtaken { None } else { lake.tables.get(&path)? };
            // One that another version of landfall saved may not parse, and then the merge starts again.
            let draft = content.and_then(|content| serde_json::from_slice::<Draft>(&content).ok());
            return Ok(draft.filter(|draft| draft.basis == *basis));
        }
    }
}

pub fn save(lake: &Lake, source: &str, draft: &Draft) -> Result<()> {
    let path = format!("{}/merges/{}.json", paths::WORK, unique());
    lake.tables.commit(&path, serde_json::to_vec(draft).context("saving a merge")?.into())?;
    loop {
        let mut note = lake.record::<Note>(DRAFTS, source)?.unwrap_or_else(|| Record::new(Note::default()));
        if note.after > draft.basis.settled {
            return Ok(());
        }
        note.value = Note { path: Some(path.clone()), after: draft.basis.settled, used_at: now() };
        if lake.write(vec![note.write(DRAFTS, source)?])? {
            return Ok(());
        }
    }
}

/// Whether the source has a merge under way, whose files must stay. One that nobody has used since `cutoff` is given up.
pub fn is_merging(lake: &Lake, source: &str, cutoff: Time) -> Result<bool> {
    let Some(mut note) = lake.record::<Note>(DRAFTS, source)?.filter(|note| note.path.is_some()) else {
        return Ok(false);
    };
    note.path = None;
    Ok(note.used_at >= cutoff || !lake.write(vec![note.write(DRAFTS, source)?])?)
}
