//! Turns one segment into one staged part and one quarantine part, on one thread.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicIsize;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::datatypes::DataType;
use landfall_domain::schema::Prior;
use landfall_domain::{Counts, Fault, Receipt};
use landfall_formats::{Block, Kind, Result, Segment};
use landfall_table::RoaringBitmap;
use serde::{Deserialize, Serialize};

use crate::faults::{Faults, Why};
use crate::lineage::Lineage;
use crate::output::{Folder, Output, Sink};
use crate::rules::Rules;
use crate::sift::{Sieve, Sifted};
use crate::typing::{Profile, Reading};

/// What every batch of one source needs.
pub struct Workshop<'a> {
    pub rules: Rules<'a>,
    pub staged: Folder<'a>,
    pub quarantine: Folder<'a>,
    /// Parts that turn out to be unwanted are left for upkeep.
    pub keeps_parts: bool,
}

/// What every segment of one batch shares.
pub struct Job<'a> {
    pub shop: &'a Workshop<'a>,
    pub receipt: &'a Receipt,
    pub prior: &'a Prior,
    pub captures: Vec<String>,
    pub profile: Mutex<Arc<Profile>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Converted {
    pub staged: Output,
    pub quarantined: Output,
    pub counts: Counts,
    pub faults: BTreeMap<String, Fault>,
    pub totals: Vec<TotalsRow>,
    pub failure: Option<String>,
    /// How each column was read, and whether any value depended on more than its type.
    pub readings: BTreeMap<String, (Reading, bool)>,
}

/// A row labelled as totals, whose figures have yet to be checked.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TotalsRow {
    pub line: u64,
    /// Where the file that it closes starts.
    pub first_line: u64,
    pub record: String,
    /// The column, the text, and whether that is in a machine's spelling.
    pub figures: Vec<(String, String, bool)>,
}

impl Converted {
    /// Whether the profile, which has only grown, would give the same rows.
    pub fn holds_under(&self, profile: &Profile) -> bool {
        let later = profile.readings(self.readings.keys());
        self.readings.values().zip(later).all(|(&(reading, relied), later)| reading.holds_under(later, relied))
    }

    pub fn count_faults(&mut self, faults: &Faults) {
        for run in faults.rows.chunk_by(|(_, why), (_, next)| why == next) {
            let ((first_line, why), rows) = (run[0], run.len() as u64);
            let Why { cause, reason } = &faults.whys[why];
            self.counts += Counts { read: rows, quarantined: rows, ..Counts::default() };
            match self.faults.get_mut(cause) {
                Some(known) => known.rows += rows,
                None => {
                    drop(self.faults.insert(
                        cause.clone(),
                        Fault { cause: cause.clone(), rows, first_line, reason: reason.clone() },
                    ))
                }
            }
        }
    }

    /// Notes how a block was read, and says whether its rows can go in one part with the earlier ones.
    fn admit(&mut self, names: &[String], sifted: &Sifted) -> bool {
        let mut consistent = true;
        for (name, typed) in names.iter().zip(&sifted.columns) {
            let is_typed = *typed.array.data_type() != DataType::Null;
            match self.readings.get_mut(name) {
                Some((reading, relied)) => {
                    let same_columns = reading.kind == typed.reading.kind || self.counts.staged == 0;
                    consistent &= same_columns && reading.holds_under(typed.reading, *relied);
                    (*reading, *relied) = (typed.reading, *relied || typed.relied);
                }
                None => {
                    consistent &= !is_typed || self.counts.staged == 0;
                    self.readings.insert(name.clone(), (typed.reading, typed.relied));
                }
            }
        }
        consistent
    }
}

impl Job<'_> {
    pub fn profile(&self) -> Arc<Profile> {
        self.profile.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// With `room`, few rows are held in memory and not stored.
    pub fn convert(&self, segment: &Segment, room: Option<&AtomicIsize>) -> Result<Converted> {
        loop {
            if let Some(converted) = self.attempt(segment, room)? {
                return Ok(converted);
            }
        }
    }

    /// `None` if a column's type changed part-way. The rest is then read only to learn from it.
    fn attempt(&self, segment: &Segment, room: Option<&AtomicIsize>) -> Result<Option<Converted>> {
        let (mut converted, mut lineage) = (Converted::default(), Lineage::new(self.receipt));
        let mut sinks = Some((Sink::new(&self.shop.staged, room), Sink::new(&self.shop.quarantine, room)));
        segment.for_each_block(self.shop.rules.source, &mut |mut block| {
            let mut sifted = self.sift(&mut block, segment.start.line, &mut lineage)?;
            if !converted.admit(&block.names, &sifted) {
                sinks = None;
            }
            let Some((staged, quarantine)) = &mut sinks else { return Ok(()) };
            let rows = sifted.staged.num_rows() as u64;
            converted.counts +=
                Counts { read: rows + sifted.skipped, staged: rows, quarantined: 0, skipped: sifted.skipped };
            converted.failure = converted.failure.take().or(sifted.failure);
            staged.push(sifted.staged, sifted.deletes)?;
            sifted.faults.add(std::mem::take(&mut block.broken))?;
            if !sifted.faults.rows.is_empty() {
                segment.member.iter().for_each(|(member, first_line)| sifted.faults.place_in(member, *first_line));
                converted.count_faults(&sifted.faults);
                quarantine.push(lineage.quarantined(&sifted.faults)?, RoaringBitmap::new())?;
            }
            converted.totals.extend(block.totals.drain(..).map(|totals| TotalsRow {
                line: totals.line,
                first_line: segment.member.as_ref().map_or(0, |(_, line)| *line),
                record: totals.record,
                figures:
                    totals.figures.into_iter().map(|(name, text, kind)| (name, text, kind == Kind::Native)).collect(),
            }));
            Ok(())
        })?;
        let Some((staged, quarantine)) = sinks.filter(|_| converted.holds_under(&self.profile())) else {
            return Ok(None);
        };
        Ok(Some(Converted { staged: staged.finish()?, quarantined: quarantine.finish()?, ..converted }))
    }

    /// Sifts a block under the shared profile, and shares what it taught.
    fn sift(&self, block: &mut Block<'_>, segment_line: u64, lineage: &mut Lineage<'_>) -> Result<Sifted> {
        let (rules, shared) = (&self.shop.rules, self.profile());
        let mut profile = shared.clone();
        // A blank file has no columns, not even those of its path.
        if !block.names.is_empty() || block.rows() > 0 {
            rules
                .source
                .path
                .capture_names()
                .zip(&self.captures)
                .for_each(|(name, value)| block.push_constant(name, value));
        }
        let line = block.lines.first().map_or(segment_line, |&line| line as u64);
        if profile.is_new(&block.names, line) {
            Arc::make_mut(&mut profile).meet(&block.names, line, block.semicolons, rules.source, self.prior);
            // A few rows mostly settle the types and spellings, which spares the rest the careful readers.
            if let Some(mut head) = block.head(8) {
                Sieve::new(rules, &mut head, lineage).sift(&mut profile)?;
            }
        }
        let sifted = Sieve::new(rules, block, lineage).sift(&mut profile)?;
        if !Arc::ptr_eq(&profile, &shared) {
            let mut current = self.profile.lock().unwrap_or_else(PoisonError::into_inner);
            if Arc::ptr_eq(&current, &shared) {
                *current = profile;
            } else {
                Arc::make_mut(&mut current).merge(&profile);
            }
        }
        Ok(sifted)
    }
}
