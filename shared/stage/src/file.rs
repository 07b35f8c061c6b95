//! Stages one file: its segments on every core, and again any that its final types have outgrown.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use landfall_domain::schema::Prior;
use landfall_domain::{Progress, Receipt};
use landfall_formats::{Findings, Options, ReadError, Result, Segment};
use landfall_store::Readable;

use crate::segment::{Converted, Job, Workshop};
use crate::shared::Shared;
use crate::typing::Profile;
use crate::verdict::{Staged, conclude};

/// How much text goes into one part. Each core holds about three times this.
pub const SEGMENT_BYTES: usize = 8 << 20;
/// Files up to this size share parts.
pub const SMALL_BYTES: u64 = 512 << 10;

/// What the files that are staged together share.
pub struct Crew<'a> {
    pub shop: &'a Workshop<'a>,
    pub raw: Arc<dyn Readable>,
    pub progress: &'a dyn Progress,
    /// Bytes of memory left for small files' rows.
    pub room: AtomicIsize,
    /// Segments handed to another thread and not yet done.
    pub queued: AtomicUsize,
    /// Threads that are cutting a file. Segments are queued only for the other cores.
    pub readers: AtomicUsize,
}

/// Each segment's result, by its place in the file.
pub type Segments = BTreeMap<usize, Converted>;

impl Crew<'_> {
    pub fn stage(&self, receipt: &Receipt, prior: &Prior) -> landfall_domain::Result<Staged> {
        let mut segments = Segments::new();
        let read = self.job(receipt, prior, Profile::default()).and_then(|job| {
            let options = Options { segment_bytes: segment_bytes(receipt.bytes), from: None, until: None };
            let findings = self.read(&job, options, true, &mut segments)?;
            // Rows rank by the order of their parts, which a shared part would upset.
            if segments.len() > 1 {
                let outputs = segments.values_mut().map(|segment| &mut segment.staged);
                Shared::new(&self.shop.staged).finish(outputs)?;
            }
            Ok((job.profile(), findings))
        });
        conclude(self.shop, receipt, prior, read, segments.into_values().collect())
    }

    pub fn job<'j>(&'j self, receipt: &'j Receipt, prior: &'j Prior, profile: Profile) -> Result<Job<'j>> {
        let captures = self.shop.rules.source.path.captures(&receipt.file).map_err(ReadError::Rejected)?;
        Ok(Job { shop: self.shop, receipt, prior, captures, profile: Mutex::new(Arc::new(profile)) })
    }

    /// Reads until every segment holds under the profile. `whole` says that the options cover the whole file.
    pub fn read(&self, job: &Job<'_>, options: Options, whole: bool, segments: &mut Segments) -> Result<Findings> {
        let (mut findings, mut reported) = (None, 0);
        loop {
            let profile = job.profile();
            let outgrown: Vec<Converted> =
                segments.extract_if(.., |_, done| !done.holds_under(&profile)).map(|(_, done)| done).collect();
            self.shop.discard(&outgrown)?;
            match findings {
                Some(findings) if outgrown.is_empty() && (!whole || profile.is_complete()) => {
                    self.progress.advance(job.receipt.bytes.saturating_sub(reported));
                    return Ok(findings);
                }
                Some(_) if outgrown.is_empty() => {
                    Arc::make_mut(&mut job.profile.lock().unwrap_or_else(PoisonError::into_inner)).complete();
                }
                _ => {
                    findings = Some(self.pass(
                        job,
                        options,
                        whole && job.receipt.bytes <= SMALL_BYTES,
                        segments,
                        &mut reported,
                    )?)
                }
            }
        }
    }

    /// Converts each segment that has no result yet. This thread cuts them, and converts some when the others are busy.
    fn pass(
        &self,
        job: &Job<'_>,
        options: Options,
        small: bool,
        segments: &mut Segments,
        reported: &mut u64,
    ) -> Result<Findings> {
        let results = Mutex::new(Vec::new());
        let convert = |index: usize, segment: Segment| {
            let result = job.convert(&segment, Some(&self.room).filter(|_| small && index == 0));
            results.lock().unwrap_or_else(PoisonError::into_inner).push((index, result));
        };
        let mut count = 0;
        let read = rayon::in_place_scope(|scope| {
            self.readers.fetch_add(1, Ordering::Relaxed);
            let read = landfall_formats::read(
                self.raw.clone(),
                job.receipt,
                self.shop.rules.source,
                options,
                &mut |segment| {
                    if results.lock().unwrap_or_else(PoisonError::into_inner).iter().any(|(_, result)| result.is_err())
                    {
                        return Err(ReadError::Rejected(String::new()));
                    }
                    let (index, convert) = (count, &convert);
                    count += 1;
                    if segment.seekable && segment.start.offset > *reported {
                        self.progress.advance(segment.start.offset - std::mem::replace(reported, segment.start.offset));
                    }
                    if segments.contains_key(&index) {
                    } else if small
                        || self.queued.load(Ordering::Relaxed)
                            >= 2 * cores().saturating_sub(self.readers.load(Ordering::Relaxed))
                    {
                        convert(index, segment);
                    } else {
                        self.queued.fetch_add(1, Ordering::Relaxed);
                        scope.spawn(move |_| {
                            convert(index, segment);
                            self.queued.fetch_sub(1, Ordering::Relaxed);
                        });
                    }
                    Ok(())
                },
            );
            self.readers.fetch_sub(1, Ordering::Relaxed);
            read
        });
        // The fault nearest the file's start is the one reported, however the threads ran.
        let (mut results, mut first_error) = (results.into_inner().unwrap_or_else(PoisonError::into_inner), None);
        results.sort_by_key(|(index, _)| *index);
        for (index, result) in results {
            match result {
                Ok(converted) => drop(segments.insert(index, converted)),
                Err(error) => drop(first_error.get_or_insert(error)),
            }
        }
        first_error.map_or(read, Err)
    }
}

pub fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Cuts a file into equal segments: one of a few megabytes into two, and a huge one into fewer, larger parts.
fn segment_bytes(file_bytes: u64) -> usize {
    let bytes = (file_bytes as usize).max(SEGMENT_BYTES / 2);
    let most = (bytes >> 8).clamp(SEGMENT_BYTES, 3 * SEGMENT_BYTES);
    let count = bytes.div_ceil(most).next_multiple_of(2);
    (bytes + (64 << 10)).div_ceil(count)
}
