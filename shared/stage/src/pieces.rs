//! Stages a file that is too large for one worker, in pieces that many workers take at once.
//!
//! One pass over the file finds record boundaries and their line numbers. Each piece is then staged on its own, and
//! reports what it saw. A piece whose types the whole file outgrows is staged again, so the result is that of a single
//! pass. The batch is recorded last, whole. Plans and results are files that never change; the ledger names the
//! current plan, so any number of workers may do any of this twice.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::TimeDelta;
use landfall_domain::messages::{FanOut, PieceRequest, Split, StageOutcome};
use landfall_domain::schema::Prior;
use landfall_domain::{Batch, Context, Error, Project, Receipt, Result, Time, now};
use landfall_formats::{Findings, Options, Position, ReadError};
use landfall_store::{Expect, Lake, Record, SourceState, Write, paths, unique};
use rayon::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::file::{SEGMENT_BYTES, Segments};
use crate::segment::{Converted, Workshop};
use crate::typing::Profile;
use crate::verdict::conclude;
use crate::wave::{Fold, Read, Wave};
use crate::workshop;

/// Past this, the list of a batch's parts could outgrow its ledger record.
const MOST_BYTES: u64 = 100 << 30;
/// Larger than on a disk, because S3 bills each part's write, copy and reads.
const PART_TEXT_BYTES: u64 = 4 * SEGMENT_BYTES as u64;
const MOST_SEGMENTS: u64 = 2_000;
const MOST_PIECES: u64 = 1_000;
/// Upkeep removes parts that no batch names after a longer time than this.
const PLAN_LIFE: TimeDelta = TimeDelta::hours(3);
const PLANS: &str = "split";

#[derive(Clone, Serialize, Deserialize)]
struct Plan {
    receipt: Receipt,
    epoch: String,
    prior: Prior,
    started: Time,
    segment_bytes: usize,
    /// Where each piece starts.
    cuts: Vec<Position>,
    is_cut: bool,
    profile: Profile,
    /// The pieces that stand from earlier plans, and the plan that each was staged under.
    done: BTreeMap<usize, String>,
}

#[derive(Serialize, Deserialize)]
struct Piece {
    profile: Profile,
    segments: Vec<Converted>,
    /// Or why the file is rejected.
    findings: Result<Findings, String>,
}

/// Where a large batch stands after one call.
pub enum Advance {
    /// It cannot be cut, and is small enough to be staged whole.
    Whole,
    Refused,
    Recorded,
    /// Something changed, or time ran out: look again.
    Again,
    Waiting(FanOut),
}

fn load<T: DeserializeOwned>(lake: &Lake, plan: &str, name: impl std::fmt::Display) -> Result<Option<T>> {
    let path = format!("{}/{plan}/{name}.json", paths::WORK);
    lake.tables.get(&path)?.map(|content| serde_json::from_slice(&content).context(&path)).transpose()
}

fn save(lake: &Lake, plan: &str, name: impl std::fmt::Display, value: &impl Serialize) -> Result<()> {
    let path = format!("{}/{plan}/{name}.json", paths::WORK);
    lake.tables.commit(&path, serde_json::to_vec(value).context(&path)?.into()).map(drop)
}

/// Stages one piece, unless that has been done.
pub fn stage_piece(lake: &Lake, project: &Project, request: &PieceRequest) -> Result<()> {
    let missing = || Error::failed(format!("there is no piece {} in plan {}", request.piece, request.plan));
    // Upkeep removes an old plan, and the next call of stage makes another.
    let Some(plan) = load::<Plan>(lake, &request.plan, "plan")? else { return Ok(()) };
    if load::<serde::de::IgnoredAny>(lake, &request.plan, request.piece)?.is_some() {
        return Ok(());
    }
    let shop = workshop(lake, project.source(&request.source)?)?;
    let (crew, mut segments) = (Wave::new(lake, &shop, &()).crew, Segments::new());
    let (from, until) = (*plan.cuts.get(request.piece).ok_or_else(missing)?, plan.cuts.get(request.piece + 1));
    let options = Options { segment_bytes: plan.segment_bytes, from: Some(from), until: until.map(|cut| cut.offset) };
    let read = crew.job(&plan.receipt, &plan.prior, plan.profile.clone()).and_then(|job| {
        crew.read(&job, options, false, &mut segments)
            .map(|findings| (Arc::unwrap_or_clone(job.profile()), Ok(findings)))
    });
    let (profile, findings) = match read {
        Ok(read) => read,
        Err(ReadError::Rejected(reason)) => (Profile::default(), Err(reason)),
        Err(ReadError::Lake(error)) => return Err(error),
    };
    save(lake, &request.plan, request.piece, &Piece { profile, segments: segments.into_values().collect(), findings })
}

pub struct Large<'a> {
    pub lake: &'a Lake,
    /// It must keep its parts, since another worker may be recording the same ones.
    pub shop: &'a Workshop<'a>,
    pub batch: &'a Record<Batch>,
    pub split: Split,
    pub deadline: Option<Time>,
}

impl Large<'_> {
    pub fn advance(&self, state: &mut Record<SourceState>, outcome: &mut StageOutcome) -> Result<Advance> {
        let receipt = &self.batch.receipt;
        if receipt.bytes > MOST_BYTES {
            return self.refuse(MOST_BYTES, "Split it into several files");
        }
        let named = self.lake.record::<String>(PLANS, receipt.batch_id.as_str())?;
        let expect = named.as_ref().map_or(Expect::Absent, |named| named.expect);
        let plan = named.as_ref().map(|name| load::<Plan>(self.lake, name, "plan")).transpose()?.flatten();
        match (named, plan.filter(|plan| plan.epoch == state.epoch && now() - plan.started < PLAN_LIFE)) {
            (Some(name), Some(plan)) if plan.is_cut => self.gather(&name, plan, state, outcome),
            (_, plan) => self.cut(plan.unwrap_or_else(|| self.new_plan(state)), expect, state, outcome),
        }
    }

    fn new_plan(&self, state: &SourceState) -> Plan {
        let receipt = self.batch.receipt.clone();
        let segment_bytes = (receipt.bytes / MOST_SEGMENTS).max(self.split.piece_bytes.min(PART_TEXT_BYTES)) as usize;
        let (epoch, prior) = (state.epoch.clone(), state.schema.prior(&receipt.arrival()));
        let (cuts, profile, done) = Default::default();
        Plan { receipt, epoch, prior, started: now(), segment_bytes, cuts, is_cut: false, profile, done }
    }

    fn refuse(&self, limit: u64, remedy: &str) -> Result<Advance> {
        let Receipt { source, batch_id, bytes, .. } = &self.batch.receipt;
        let cause = format!(
            "it is {} MB, and the limit for such a file is {} MB. {remedy}, and retract this batch",
            bytes >> 20,
            limit >> 20
        );
        if self.batch.failure.as_ref() != Some(&cause) {
            self.lake.mark_failed(source, std::slice::from_ref(batch_id), &cause)?;
        }
        Ok(Advance::Refused)
    }

    /// Makes `plan` the batch's current one, unless another worker has moved on.
    fn adopt(&self, plan: &Plan, expect: Expect) -> Result<Advance> {
        let name = unique();
        save(self.lake, &name, "plan", plan)?;
        self.lake
            .write(vec![Write::json(PLANS, plan.receipt.batch_id.as_str(), expect, &name)?])
            .map(|_| Advance::Again)
    }

    /// Reads on from the last cut, until the file or the time ends.
    fn cut(
        &self,
        mut plan: Plan,
        expect: Expect,
        state: &mut Record<SourceState>,
        outcome: &mut StageOutcome,
    ) -> Result<Advance> {
        let (receipt, known) = (&self.batch.receipt, plan.cuts.len());
        if known == 0 && self.batch.settlement.is_some() && receipt.bytes <= self.split.whole_bytes {
            self.lake.verify_raw(receipt)?;
        }
        let piece_bytes = self.split.piece_bytes.max(receipt.bytes / MOST_PIECES);
        let options = Options { segment_bytes: plan.segment_bytes, from: plan.cuts.last().copied(), until: None };
        let (mut bytes, mut stopped) = (0, false);
        let read =
            landfall_formats::read(self.lake.raw.clone(), receipt, self.shop.rules.source, options, &mut |segment| {
                if segment.seekable && (plan.cuts.is_empty() || bytes >= piece_bytes) {
                    plan.cuts.push(segment.start);
                    bytes = 0;
                }
                bytes += segment.bytes();
                stopped = plan.cuts.is_empty()
                    || (plan.cuts.len() > known + 1 && self.deadline.is_some_and(|deadline| now() > deadline));
                if stopped { Err(ReadError::Rejected(String::new())) } else { Ok(()) }
            });
        match read {
            Err(error) if !stopped => self.record(&plan, Err(error), Vec::new(), state, outcome),
            _ if !plan.cuts.is_empty() => self.adopt(&Plan { is_cut: !stopped, started: now(), ..plan }, expect),
            _ if receipt.bytes <= self.split.whole_bytes => Ok(Advance::Whole),
            _ => self
                .refuse(self.split.whole_bytes, "Send it as plain UTF-8 CSV or JSON, as Parquet, or in several files"),
        }
    }

    /// Asks for the pieces that are missing or outgrown, or records the batch if there are none.
    fn gather(
        &self,
        name: &Record<String>,
        plan: Plan,
        state: &mut Record<SourceState>,
        outcome: &mut StageOutcome,
    ) -> Result<Advance> {
        let (all, staged_under) = (0..plan.cuts.len(), |piece: usize| plan.done.get(&piece).unwrap_or(name));
        let pieces = all
            .clone()
            .into_par_iter()
            .map(|piece| load(self.lake, staged_under(piece), piece))
            .collect::<Result<Vec<Option<Piece>>>>()?;
        let missing: Vec<usize> = all.filter(|&piece| pieces[piece].is_none()).collect();
        if !missing.is_empty() {
            return Ok(Advance::Waiting(FanOut { plan: name.value.clone(), pieces: missing }));
        }
        let (pieces, mut profile): (Vec<Piece>, _) = (pieces.into_iter().flatten().collect(), plan.profile.clone());
        if let Some(reason) = pieces.iter().find_map(|piece| piece.findings.clone().err()) {
            return self.record(&plan, Err(ReadError::Rejected(reason)), Vec::new(), state, outcome);
        }
        pieces.iter().for_each(|piece| profile.merge(&piece.profile));
        let standing = |profile: &Profile| -> BTreeMap<usize, String> {
            let holds = |&piece: &usize| pieces[piece].segments.iter().all(|segment| segment.holds_under(profile));
            (0..pieces.len()).filter(holds).map(|piece| (piece, staged_under(piece).clone())).collect()
        };
        if standing(&profile).len() == pieces.len() {
            profile.complete();
        }
        let done = standing(&profile);
        if done.len() < pieces.len() {
            return self.adopt(&Plan { profile, done, ..plan }, name.expect);
        }
        let findings = pieces[0].findings.clone().unwrap_or_default();
        self.record(
            &plan,
            Ok((Arc::new(profile), findings)),
            pieces.into_iter().flat_map(|piece| piece.segments).collect(),
            state,
            outcome,
        )
    }

    fn record(
        &self,
        plan: &Plan,
        read: Result<(Arc<Profile>, Findings), ReadError>,
        segments: Vec<Converted>,
        state: &mut Record<SourceState>,
        outcome: &mut StageOutcome,
    ) -> Result<Advance> {
        let staged = conclude(self.shop, &plan.receipt, &plan.prior, read, segments)?;
        let (wave, mut fold) = (Wave::new(self.lake, self.shop, &()), Fold::new(state));
        wave.learn(&mut fold, Read { batch: self.batch, prior: plan.prior.clone().into(), staged }, |_, _| Ok(None))?;
        let is_stale = fold.is_cut_short();
        let recorded = wave.record(fold, state, outcome)?;
        if recorded || is_stale {
            self.lake.write(vec![Write::delete(PLANS, plan.receipt.batch_id.as_str())])?;
        }
        Ok(if recorded { Advance::Recorded } else { Advance::Again })
    }
}
