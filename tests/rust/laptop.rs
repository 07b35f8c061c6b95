//! Runs on a landing folder, which fail and lose power at any call while files go on being dropped and overwritten.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use landfall_domain::{Digest, ErrorKind, Progress, Project, Result};
use landfall_ingest::Settle;
use landfall_pipeline::{load, take_in};
use landfall_store::{Lake, Version, paths};
use landfall_table::Table;

use crate::faults::{Weather, World};
use crate::memory::lake_in;
use crate::observe::{check_tables, ensure, rows};
use crate::uploads::{SOURCE, STRATEGIES, Setup, Upload, random_uploads};

fn run(lake: &Lake, project: &Project, landing: &Path) -> Result<()> {
    let intake = take_in(lake, project, landing, Settle::default(), &())?;
    load(lake, project, &intake.staged, &()).remove(0).failure.map_or(Ok(()), Err)
}

/// The ledger's batches as uploads, in the order of their rank.
fn received(lake: &Lake, uploads: &[Upload]) -> Result<Vec<Upload>> {
    let mut receipts: Vec<_> = lake.all_batches(SOURCE)?.into_iter().map(|batch| batch.value.receipt).collect();
    receipts.sort_by_key(|receipt| receipt.arrival());
    let as_upload = |receipt: landfall_domain::Receipt| {
        let is_it =
            |upload: &&Upload| upload.version.file == receipt.file && Digest::of(&upload.content) == receipt.sha256;
        let mut upload = uploads.iter().find(is_it).unwrap().clone();
        upload.version =
            Version { name: receipt.version, arrived_at: receipt.arrived_at, ordinal: 0, ..upload.version };
        upload
    };
    Ok(receipts.into_iter().map(as_upload).collect())
}

fn survives(setup: Setup, dice: &mut Rng) -> Result<()> {
    let (uploads, landing) = (random_uploads(dice.usize(3..8), 4, dice), tempfile::tempdir().unwrap());
    let (world, mut project) = (World::new(dice, Weather::Laptop, None), setup.project());
    world.lake.adopt(&mut project)?;
    let mut landed = BTreeMap::new();
    for (at, upload) in uploads.iter().enumerate() {
        let (path, is_last) = (landing.path().join(&upload.version.file), at + 1 == uploads.len());
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, &upload.content).unwrap();
        landed.insert(&upload.version.file, &upload.content);
        for attempt in 0..if is_last { 3 } else { dice.u8(..3) } {
            let lake = if attempt == 2 { world.lake.clone() } else { world.start_process(0) };
            match run(&lake, &project, landing.path()) {
                Err(error) if error.kind == ErrorKind::Transient => continue,
                done => done?,
            }
            world.cut_power();
            let received = received(&world.lake, &uploads)?;
            let mut newest = BTreeMap::new();
            for Upload { version, content, .. } in &received {
                ensure(newest.insert(&version.file, content) != Some(content), || {
                    format!("{} was taken twice", version.file)
                })?;
            }
            ensure(newest == landed, || "a run that succeeded missed a file".into())?;
            check_tables(&world.lake, setup, &Vec::from_iter(&received), &BTreeSet::new())?;
        }
    }
    let verified = landfall_audit::verify(&world.lake, &project, &())?;
    ensure(verified.is_sound(), || format!("{verified:?}"))
}

#[test]
fn runs_on_a_folder_survive_any_fault() {
    let alone = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    for seed in crate::seeds(50) {
        let mut dice = Rng::with_seed(seed);
        let setup = Setup::random(STRATEGIES[seed as usize % STRATEGIES.len()], &mut dice);
        alone.install(|| survives(setup, &mut dice)).unwrap_or_else(|error| panic!("seed {seed}, {setup:?}: {error}"));
    }
}

/// Writes over a file just as stage starts to read it.
struct Meddler(PathBuf);

impl Progress for Meddler {
    fn start(&self, doing: &str, _: u64) {
        if doing.starts_with("staging") {
            std::fs::write(&self.0, "v\nlate\n").unwrap();
        }
    }
}

#[test]
fn what_stage_read_in_landing_counts_only_if_raw_has_the_same_bytes() {
    let (landing, lake) = (tempfile::tempdir().unwrap(), lake_in(Arc::default(), Arc::default()));
    let mut project = Project::new([("landfall.yml".into(), "sources: {t: {}}".into())].into()).unwrap();
    lake.adopt(&mut project).unwrap();
    let file = landing.path().join("t/a.csv");
    std::fs::create_dir(landing.path().join("t")).unwrap();
    std::fs::write(&file, "v\nkept\n").unwrap();
    // With one thread, the copy is finished first.
    let alone = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let intake = alone.install(|| take_in(&lake, &project, landing.path(), Settle::default(), &Meddler(file))).unwrap();
    assert_eq!(load(&lake, &project, &intake.staged, &()).remove(0).failure, None);
    let table = Table::new(&lake.tables, paths::integration(SOURCE));
    let current = table.latest().unwrap().unwrap();
    let batches = current.files.iter().flat_map(|file| table.scan(file, &current.schema).unwrap());
    assert_eq!(rows(batches, &["v"]).unwrap(), [["kept"]]);
    assert_eq!(lake.tables.list(&paths::staged(SOURCE)).unwrap().len(), 1);
}
