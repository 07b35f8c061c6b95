//! What the simulation's workers do: the steps in the order that the state machine calls them, and people's commands.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use landfall_audit::{prepare_replay, set_retracted};
use landfall_domain::messages::{FanOut, IntegrateRequest, Next, PieceRequest, Split, StageRequest};
use landfall_domain::release::{PresentOutcome, PresentRequest};
use landfall_domain::{BatchId, Error, Project, Receipt, Result, Time, now};
use landfall_ingest::{Intake, Taken, restore_retractions, stalled};
use landfall_present::{Models, present};
use landfall_store::Lake;

use crate::memory::Bucket;
use crate::observe::{View, check_release};
use crate::uploads::{SOURCE, Setup, Upload};

#[derive(Debug, Clone, Copy)]
pub enum Task {
    /// Word of this upload reaches ingest.
    Event(usize),
    Sweep,
    /// The last of the projects takes over.
    Deploy,
    SetRetracted(usize, bool),
    Replay,
    Upkeep,
    ReadTables,
    Query,
}

pub struct Crew {
    pub bucket: Bucket,
    /// The settings in the order of their deployment, with the project for each.
    pub setups: Vec<Setup>,
    pub projects: Vec<Project>,
    pub models: Models,
    /// Set if files are staged in pieces.
    pub split: Option<Split>,
    pub pieces: AtomicUsize,
    /// Set if merges take rounds of so many rows, and every call to integrate and upkeep is past its deadline.
    pub round_rows: Option<u64>,
    /// The batches whose events were acknowledged.
    pub acknowledged: Mutex<Vec<Receipt>>,
    /// The retractions and restores that were confirmed to their users.
    pub confirmed: Mutex<Vec<(BatchId, bool)>>,
}

pub fn intake<'a>(lake: &'a Lake, project: &'a Project, landing: &'a Bucket) -> Intake<'a> {
    Intake { lake, project, landing, large_bytes: u64::MAX, deadline: now() + Duration::from_secs(3600) }
}

impl Crew {
    pub fn new(setups: Vec<Setup>, uploads: Vec<Upload>) -> Self {
        let projects = Vec::from_iter(setups.iter().map(|setup| setup.project()));
        Self {
            bucket: Bucket { uploads, landed: 0.into() },
            models: Models::compile(&projects[0]).unwrap(),
            setups,
            projects,
            split: None,
            pieces: 0.into(),
            round_rows: None,
            acknowledged: Mutex::default(),
            confirmed: Mutex::default(),
        }
    }

    pub fn in_force(&self, lake: &Lake) -> Result<Project> {
        let deployed = lake.deployed()?.unwrap();
        let project = self.projects.iter().find(|project| project.hash == deployed.hash).unwrap();
        Ok(Project { generation: deployed.generation, ..project.clone() })
    }

    /// `cutoff` is when the oldest running task began, which is the shortest grace that upkeep may be given.
    pub fn perform(&self, lake: &Lake, task: Task, cutoff: Time) -> Result<()> {
        let project = self.in_force(lake)?;
        match task {
            Task::Event(upload) => {
                self.bucket.landed.fetch_max(upload + 1, SeqCst);
                let intake = intake(lake, &project, &self.bucket);
                let taken = intake.take_notice(&self.bucket.uploads[upload].notice(), &Default::default())?;
                intake.record(&taken)?;
                let [Taken::Copied(receipt) | Taken::Known(receipt)] = &taken[..] else { panic!("{taken:?}") };
                self.acknowledged.lock().unwrap().push(receipt.clone());
                self.drive(lake, vec![receipt.batch_id.clone()])?;
                self.publish(lake)
            }
            Task::Sweep => self.sweep(lake),
            Task::Deploy => lake.adopt(&mut self.projects.last().unwrap().clone()).and_then(|_| self.sweep(lake)),
            Task::SetRetracted(upload, retracted) => {
                let id = self.bucket.uploads[upload].id();
                if lake.batches(SOURCE, std::slice::from_ref(&id))?.is_empty() {
                    return Ok(());
                }
                if set_retracted(lake, &project, &id, retracted, None)?.is_news {
                    self.confirmed.lock().unwrap().push((id, retracted));
                }
                self.sweep(lake)
            }
            Task::Replay => prepare_replay(lake, &project, &()).and_then(|_| self.sweep(lake)),
            Task::Upkeep => {
                let mut after = None;
                loop {
                    after = landfall_pipeline::tidy(lake, &project, cutoff, after.as_deref(), self.deadline())?;
                    if after.is_none() {
                        return Ok(());
                    }
                }
            }
            Task::ReadTables => {
                let check = |view: &View| view.check_whole_batches(lake, &self.setups, &self.bucket.uploads);
                View::all(self.setups[0]).iter().try_for_each(check)
            }
            Task::Query => check_release(lake, &project).map(drop),
        }
    }

    fn deadline(&self) -> Option<Time> {
        self.round_rows.map(|_| Time::default())
    }

    fn sweep(&self, lake: &Lake) -> Result<()> {
        let project = self.in_force(lake)?;
        let swept = intake(lake, &project, &self.bucket).sweep_landing(None, None)?;
        swept.unreadable.into_iter().try_for_each(|(_, cause)| Err(Error::failed(cause)))?;
        restore_retractions(lake)?;
        for group in stalled(lake, project.source(SOURCE)?, None, None, 100)?.groups {
            self.drive(lake, group)?;
        }
        self.publish(lake)
    }

    fn drive(&self, lake: &Lake, mut batches: Vec<BatchId>) -> Result<()> {
        let (mut project, mut next) = (self.in_force(lake)?, Next::Stage);
        for _ in 0..300 {
            next = match next {
                Next::Stage => self.stage(lake, &project, batches.clone())?,
                Next::Integrate => {
                    batches.clear();
                    let request = IntegrateRequest {
                        source: SOURCE.into(),
                        deadline: self.deadline(),
                        round_rows: self.round_rows,
                    };
                    landfall_integrate::integrate(lake, &project, &request)?.next
                }
                Next::Stop => {
                    project = self.in_force(lake)?;
                    Next::Stage
                }
                Next::Present => return Ok(()),
            };
        }
        Err(Error::failed("stage and integrate go round in circles"))
    }

    fn stage(&self, lake: &Lake, project: &Project, batches: Vec<BatchId>) -> Result<Next> {
        let request = StageRequest { source: SOURCE.into(), batches, deadline: None, split: self.split };
        let outcome = landfall_stage::stage(lake, project, &request, &())?;
        let Some(FanOut { plan, pieces }) = outcome.fan_out else {
            return Ok(if outcome.outdated { Next::Stop } else { Next::Integrate });
        };
        self.pieces.fetch_add(pieces.len(), SeqCst);
        let request = |piece| PieceRequest { source: SOURCE.into(), plan: plan.clone(), piece };
        pieces.into_iter().rev().try_for_each(|piece| landfall_stage::stage_piece(lake, project, &request(piece)))?;
        Ok(Next::Stage)
    }

    fn publish(&self, lake: &Lake) -> Result<()> {
        match present(lake, &self.in_force(lake)?, &self.models, &PresentRequest::default(), &())? {
            PresentOutcome::HeldBack(hold) => Err(Error::failed(format!("held back: {hold}"))),
            PresentOutcome::Outdated => self.publish(lake),
            _ => Ok(()),
        }
    }
}
