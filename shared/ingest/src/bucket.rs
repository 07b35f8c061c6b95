//! Ingests versions of files in a landing bucket, whether an event or a sweep found them.
//!
//! A version is copied by its name, so a later write of the file changes nothing. One that is already recorded is
//! the same batch. One that is gone before it is copied is recorded as missed.

use std::collections::HashMap;

use landfall_domain::{Batch, BatchId, Context, Digest, Error, Project, Receipt, Result, Time, is_passed_over, now};
use landfall_store::{Expect, Lake, Landing, Notice, Record, Scan, Version, Write};
use serde::{Deserialize, Serialize};

use crate::copy::{CopyError, Landed, copy};

const MISSED: &str = "missed";
/// A tenth of a page, so a survey that finds nothing adds a tenth to the listings.
const SURVEYED_PER_EVENT: usize = 100;

/// The versions of some files, newest first.
pub type Surveyed = HashMap<String, Vec<Version>>;

pub struct Intake<'a> {
    pub lake: &'a Lake,
    pub project: &'a Project,
    pub landing: &'a dyn Landing,
    /// A larger file is left to [`Intake::copy_large`], and so is any file that is reached after the deadline.
    pub large_bytes: u64,
    pub deadline: Time,
}

/// What became of one version, for one source.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Taken {
    /// It is in raw, and is a batch once [`Intake::record`] has it.
    Copied(Receipt),
    /// It was a batch already.
    Known(Receipt),
    Large {
        source: String,
        version: Version,
    },
    /// It was overwritten or deleted before it could be copied. `news` is false if that was known.
    Missed {
        news: bool,
    },
    /// No source's `path` matches it.
    Unmatched,
}

impl Taken {
    pub fn log(&self, file: &str) {
        match self {
            Self::Copied(Receipt { batch_id, source, sha256, bytes, .. }) => {
                tracing::info!(%batch_id, source, file, %sha256, bytes, "copied");
            }
            Self::Known(Receipt { batch_id, source, .. }) => {
                tracing::info!(%batch_id, source, file, "already recorded")
            }
            Self::Large { source, version } => {
                tracing::info!(batch_id = %batch_id(source, version), source, file, "left to the workflow's copy step");
            }
            Self::Missed { .. } => tracing::error!(file, "overwritten or deleted before it was copied"),
            Self::Unmatched => tracing::warn!(file, "no source's `path` matches this file"),
        }
    }
}

/// What is new among some [`Taken`].
#[derive(Debug, Clone, Copy, Default)]
pub struct Counts {
    pub files: u64,
    pub bytes: u64,
    pub unmatched: u64,
    pub missed: u64,
}

impl Counts {
    pub fn of<'t>(taken: impl IntoIterator<Item = &'t Taken>) -> Self {
        let mut counts = Self::default();
        for taken in taken {
            match taken {
                Taken::Copied(receipt) => {
                    (counts.files, counts.bytes) = (counts.files + 1, counts.bytes + receipt.bytes)
                }
                Taken::Missed { news } => counts.missed += u64::from(*news),
                Taken::Unmatched => counts.unmatched += 1,
                Taken::Known(_) | Taken::Large { .. } => {}
            }
        }
        counts
    }
}

/// A version that landing lost before it was copied.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Missed {
    pub file: String,
    pub version: String,
    pub noticed_at: Time,
}

pub fn missed_files(lake: &Lake) -> Result<Vec<Missed>> {
    Ok(lake.records(MISSED, Scan::default())?.into_iter().map(|record| record.value).collect())
}

impl Intake<'_> {
    /// Lists the stretch of landing that many events name. A listing costs as much as a write, and the files of a
    /// flood tend to lie together, so a few pages spare most of them a listing of their own.
    pub fn survey(&self, notices: &[&Notice]) -> Result<Surveyed> {
        let (files, mut survey) = (notices.iter().map(|notice| notice.file.as_str()), Surveyed::new());
        let (Some(first), Some(last), 10..) = (files.clone().min(), files.max(), notices.len()) else {
            return Ok(survey);
        };
        let just_before = &first[..first.floor_char_boundary(first.len().saturating_sub(1))];
        let mut room = notices.len() * SURVEYED_PER_EVENT;
        for versions in self.landing.list(Some(just_before).filter(|file| !file.is_empty())) {
            let versions = versions?;
            let Some(file) = versions.first().map(|version| version.file.clone()) else { continue };
            room = room.saturating_sub(versions.len());
            let is_end = room == 0 || file.as_str() >= last;
            survey.insert(file, versions);
            if is_end {
                break;
            }
        }
        Ok(survey)
    }

    /// Takes the version that an event names, for each source that matches it.
    pub fn take_notice(&self, notice: &Notice, survey: &Surveyed) -> Result<Vec<Taken>> {
        if is_passed_over(&notice.file) {
            return Ok(Vec::new());
        }
        let mut surveyed = survey.get(&notice.file).into_iter().flatten();
        let (mut taken, mut found) = (Vec::new(), surveyed.find(|version| notice.names(&version.name)).cloned());
        for source in self.project.sources_of(&notice.file) {
            let recorded = self.lake.versions_of(&source.name, &notice.file)?;
            // A tag does not name one version: the same bytes may have been written again.
            let known = |by_tag: bool| {
                let named =
                    |version: &str| notice.version.as_deref() == Some(version) || by_tag && notice.names(version);
                recorded
                    .iter()
                    .find(|batch| named(&batch.receipt.version))
                    .map(|batch| Taken::Known(batch.receipt.clone()))
            };
            if known(false).is_none() && found.is_none() {
                found = self.landing.find(notice)?;
            }
            taken.push(match (known(found.is_none()), &found) {
                (Some(known), _) => known,
                (None, Some(version)) => self.take(&source.name, version, &recorded)?,
                (None, None) => self.missed(&notice.file, notice.version.as_deref().unwrap_or_default())?,
            });
        }
        Ok(if taken.is_empty() { vec![Taken::Unmatched] } else { taken })
    }

    /// `recorded` holds the file's batches.
    pub(crate) fn take(&self, source: &str, version: &Version, recorded: &[Record<Batch>]) -> Result<Taken> {
        if let Some(known) = known(version, recorded) {
            return Ok(known);
        }
        let mut version = version.clone();
        if version.is_fleeting() {
            // Landing has forgotten the older versions of the same instant, but the ledger has not.
            version.ordinal =
                recorded.iter().filter(|batch| batch.receipt.arrived_at == version.arrived_at).count() as u16;
        }
        if version.bytes > self.large_bytes || now() > self.deadline {
            return Ok(Taken::Large { source: source.to_owned(), version });
        }
        self.copy_whole(source, &version)
    }

    pub(crate) fn copy_whole(&self, source: &str, version: &Version) -> Result<Taken> {
        let Version { file, name, arrived_at, ordinal, bytes } = version;
        let Some(content) = self.landing.open(version, 0)? else { return self.missed(file, name) };
        let landed = Landed { source, file, version: name, arrived_at: *arrived_at, ordinal: *ordinal, bytes: *bytes };
        let copied = match copy(self.lake, &landed, content, |_| ()) {
            Ok(copied) => copied,
            Err(CopyError::Lake(error)) => return Err(error),
            Err(CopyError::Landing(error)) => return Err(error).context(file),
        };
        if copied.receipt.bytes != *bytes {
            return Err(cut_short(version, copied.receipt.bytes));
        }
        let location = self.lake.raw.location(&copied.receipt.raw);
        let kept = copied.keep(self.lake)?.map(Taken::Copied);
        kept.ok_or_else(|| Error::failed(format!("{location} exists, and does not hold the bytes of {file}")))
    }

    pub(crate) fn missed(&self, file: &str, version: &str) -> Result<Taken> {
        let version = version.split('@').next().unwrap_or(version);
        let missed = Missed { file: file.to_owned(), version: version.to_owned(), noticed_at: now() };
        let key = Digest::of_parts([file, version]).short(24);
        Ok(Taken::Missed { news: self.lake.write(vec![Write::json(MISSED, key, Expect::Absent, &missed)?])? })
    }

    /// Makes batches of the copies: their receipts go to raw in one file, and then to the ledger.
    pub fn record<'t>(&self, taken: impl IntoIterator<Item = &'t Taken>) -> Result<()> {
        let copied = |taken: &Taken| if let Taken::Copied(receipt) = taken { Some(receipt.clone()) } else { None };
        let mut receipts: Vec<Receipt> = taken.into_iter().filter_map(copied).collect();
        receipts.sort_by_cached_key(Receipt::arrival);
        receipts.dedup();
        self.lake.keep_receipts(&receipts)?;
        self.lake.ledger.write(&receipts.iter().map(Lake::receipt_writes).collect::<Result<Vec<_>>>()?).map(drop)
    }
}

pub(crate) fn known(version: &Version, recorded: &[Record<Batch>]) -> Option<Taken> {
    let found = recorded.iter().find(|batch| batch.receipt.version == version.name);
    found.map(|batch| Taken::Known(batch.receipt.clone()))
}

pub(crate) fn batch_id(source: &str, version: &Version) -> BatchId {
    BatchId::new(source, &version.file, &version.name, version.ordinal)
}

pub(crate) fn cut_short(version: &Version, read: u64) -> Error {
    Error::transient(format!("{} is listed with {} bytes, and {read} were read", version.file, version.bytes))
}
