//! For every strategy, the tables equal the plain fold after every run, however the files are grouped into runs and in
//! whatever order they are processed, retracted and restored.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use landfall_audit::{Fate, set_retracted, trace};
use landfall_domain::Result;
use landfall_domain::settings::Strategy;
use landfall_pipeline::load;
use landfall_store::Lake;

use crate::fold::Rows;
use crate::memory::{Bucket, lake_in};
use crate::observe::{check_tables, ensure};
use crate::uploads::{SOURCE, Setup, random_uploads};
use crate::workers::intake;

fn follows_the_fold(setup: Setup, dice: &mut Rng) -> Result<()> {
    let (count, most_rows) = if dice.u8(..6) == 0 { (dice.usize(20..40), 40) } else { (dice.usize(2..10), 6) };
    let bucket = Bucket { uploads: random_uploads(count, most_rows, dice), landed: count.into() };
    let (lake, mut project) = (lake_in(Arc::default(), Arc::default()), setup.project());
    lake.adopt(&mut project)?;
    let (mut order, run_size) = (Vec::from_iter(0..count), dice.usize(1..=4));
    if dice.bool() {
        dice.shuffle(&mut order);
    }
    let (mut sent, mut retracted) = (BTreeSet::new(), BTreeSet::new());
    for (step, &next) in order.iter().enumerate() {
        let (intake, earlier) = (intake(&lake, &project, &bucket), &bucket.uploads[order[dice.usize(..=step)]]);
        intake.record(&intake.take_notice(&bucket.uploads[next].notice(), &Default::default())?)?;
        sent.insert(next);
        match dice.u8(..12) {
            0 => intake.record(&intake.take_notice(&earlier.notice(), &Default::default())?)?,
            1 | 2 => {
                let is_retracted = !retracted.remove(&earlier.id()) && retracted.insert(earlier.id());
                set_retracted(&lake, &project, &earlier.id(), is_retracted, None)?;
            }
            _ => {}
        }
        if step + 1 == count || dice.usize(..run_size) == 0 {
            load(&lake, &project, &[], &()).remove(0).failure.map_or(Ok(()), Err)?;
            ensure(lake.pending_ids(SOURCE)?.is_empty(), || "a run left batches pending".into())?;
            let uploads: Vec<_> = sent.iter().map(|&at| &bucket.uploads[at]).collect();
            let current = check_tables(&lake, setup, &uploads, &retracted)?;
            if setup.has_key {
                check_trace(&lake, &project, &current, &dice.u8(..3).to_string())?;
            }
        }
    }
    Ok(())
}

/// Trace calls current exactly the rows that the fold keeps.
fn check_trace(lake: &Lake, project: &landfall_domain::Project, current: &Rows, id: &str) -> Result<()> {
    let traced = trace(lake, project.source(SOURCE)?, &[id.to_owned()])?.rows;
    let winners = traced.iter().filter(|(.., fate)| matches!(fate, Fate::Current(_)));
    let found: BTreeSet<_> = winners.map(|(row, ..)| vec![row.batch_id.clone(), row.line.to_string()]).collect();
    let wanted: BTreeSet<_> = current.iter().filter(|row| row[2] == id).map(|row| row[..2].to_vec()).collect();
    ensure(found == wanted, || format!("the trace of {id} is {traced:?}, and the fold keeps {wanted:?}"))
}

fn check(strategy: Strategy) {
    for seed in crate::seeds(30) {
        let mut dice = Rng::with_seed(seed);
        let setup = Setup::random(strategy, &mut dice);
        follows_the_fold(setup, &mut dice).unwrap_or_else(|error| panic!("seed {seed}, {setup:?}: {error}"));
    }
}

#[test]
fn latest_only_follows_the_fold() {
    check(Strategy::LatestOnly);
}

#[test]
fn scd_type2_and_its_history_follow_the_fold() {
    check(Strategy::ScdType2);
}

#[test]
fn snapshot_follows_the_fold() {
    check(Strategy::Snapshot);
}

#[test]
fn append_only_follows_the_fold() {
    check(Strategy::AppendOnly);
}

#[test]
fn none_follows_the_fold() {
    check(Strategy::None);
}
