//! Workers race through a seeded schedule of events and commands while calls fail, replies are lost, processes crash
//! and the power goes. No reader may see part of a batch or of a release, no acknowledged batch may be lost, and one
//! sweep afterwards must bring every table to the plain fold. A schedule with no faults must get there with no sweep.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use landfall_audit::{compare, verify};
use landfall_domain::messages::Split;
use landfall_domain::{BatchId, ErrorKind, Result, Retraction, Time, now};
use landfall_store::{Lake, paths};

use crate::faults::{Broken, INJECTED, Tally, WORKERS, Weather, World};
use crate::memory::Memory;
use crate::observe::{check_marts, check_tables, ensure};
use crate::uploads::{SOURCE, STRATEGIES, Setup, random_uploads};
use crate::workers::{Crew, Task};

/// How many failed tasks are tried again. The rest are left to the last sweep.
const RETRIES: usize = 6;

struct Queue {
    tasks: VecDeque<Task>,
    retries: usize,
    /// When each worker's task began.
    started: [Option<Time>; WORKERS],
}

fn random_tasks(uploads: usize, deploys: bool, is_calm: bool, dice: &mut Rng) -> VecDeque<Task> {
    let mut tasks: Vec<Task> = (0..uploads).filter(|_| is_calm || dice.u8(..8) > 0).map(Task::Event).collect();
    dice.shuffle(&mut tasks);
    let (repeated, retracted) = (dice.usize(..uploads), dice.usize(..uploads));
    let others = [
        (Task::Event(repeated), 50),
        (Task::SetRetracted(retracted, true), 45),
        (Task::SetRetracted(retracted, false), 25),
        (Task::Sweep, 25),
        (Task::Replay, 10),
        (Task::Deploy, if deploys { 100 } else { 0 }),
        (Task::Upkeep, 60),
        (Task::Upkeep, 60),
        (Task::ReadTables, 100),
        (Task::ReadTables, 100),
        (Task::ReadTables, 50),
        (Task::Query, 100),
        (Task::Query, 30),
    ];
    for (task, percent) in others {
        if dice.u8(..100) < percent {
            tasks.insert(dice.usize(tasks.len() / 3..=tasks.len()), task);
        }
    }
    tasks.into()
}

fn work(world: &Arc<World>, worker: usize, crew: &Crew, queue: &Mutex<Queue>) -> Result<()> {
    loop {
        let mut held = queue.lock().unwrap();
        let task = held.tasks.pop_front();
        held.started[worker] = task.map(|_| now());
        let (Some(task), Some(&cutoff)) = (task, held.started.iter().flatten().min()) else { return Ok(()) };
        drop(held);
        let Err(mut error) = crew.perform(&world.start_process(worker), task, cutoff) else { continue };
        let (mut held, is_injected) = (queue.lock().unwrap(), error.message.contains(INJECTED));
        if error.kind != ErrorKind::Transient {
            // A fault that passes, reported as one that does not, would stop the state machine's retries.
            error.message = format!("{task:?} failed for good: {error}");
            return Err(error);
        }
        if !is_injected || held.retries < RETRIES {
            held.retries += 1;
            held.tasks.push_back(task);
        }
    }
}

/// The batches that raw says are retracted. It must hold every fact that a user was told of.
fn retracted(lake: &Lake, crew: &Crew) -> Result<BTreeSet<BatchId>> {
    let read = |entry: landfall_store::Entry| lake.read_facts::<Retraction>(&entry.path);
    let facts = lake.raw.list(paths::RETRACTIONS)?.into_iter().map(read).collect::<Result<Vec<_>>>()?.concat();
    let facts: Vec<_> = facts.into_iter().map(|fact| (fact.batch_id, fact.retracted)).collect();
    let is_kept = crew.confirmed.lock().unwrap().iter().all(|confirmed| facts.contains(confirmed));
    ensure(is_kept, || "a confirmed retraction or restore is missing".into())?;
    Ok(BTreeMap::from_iter(facts).into_iter().filter_map(|(id, retracted)| retracted.then_some(id)).collect())
}

fn check_outcome(lake: &Lake, crew: &Crew, is_calm: bool, replays: bool) -> Result<()> {
    for receipt in crew.acknowledged.lock().unwrap().iter() {
        let is_recorded = !lake.batches(SOURCE, std::slice::from_ref(&receipt.batch_id))?.is_empty();
        let is_kept = is_recorded && lake.verify_raw(receipt).is_ok();
        ensure(is_kept, || format!("the acknowledged batch of {} is missing", receipt.file))?;
    }
    if !is_calm {
        crew.bucket.landed.store(crew.bucket.uploads.len(), SeqCst);
        crew.perform(lake, Task::Deploy, now())?;
    }
    ensure(lake.pending_ids(SOURCE)?.is_empty(), || "batches are left pending".into())?;
    crew.perform(lake, Task::Upkeep, now())?;
    let (project, uploads) = (crew.in_force(lake)?, Vec::from_iter(&crew.bucket.uploads));
    let current = check_tables(lake, *crew.setups.last().unwrap(), &uploads, &retracted(lake, crew)?)?;
    check_marts(lake, &project, &current)?;
    let verified = verify(lake, &project, &())?;
    ensure(verified.is_sound() && verified.batches == uploads.len() as u64, || format!("{verified:?}"))?;
    if replays {
        let mut tables = compare(lake, Arc::new(Memory::default()), &project, &crew.models, &())?.tables;
        tables.retain(|table| !table.agrees());
        ensure(tables.is_empty(), || format!("a replay differs: {tables:?}"))?;
    }
    Ok(())
}

fn simulate(seed: u64, broken: Option<Broken>) -> Result<Tally, String> {
    let mut dice = Rng::with_seed(seed);
    let setup = Setup::random(STRATEGIES[seed as usize % STRATEGIES.len()], &mut dice);
    let earlier = Setup { skips: true, deletion_vectors: dice.bool(), ..setup };
    let setups = if dice.u8(..5) == 0 { vec![earlier, setup] } else { vec![setup] };
    let (uploads, is_calm, replays) =
        (random_uploads(dice.usize(2..=6), 4, &mut dice), dice.u8(..4) == 0, dice.u8(..10) == 0);
    let tasks = random_tasks(uploads.len(), setups.len() > 1, is_calm, &mut dice);
    let story = format!("seed {seed}, calm: {is_calm}, {setups:?}, {tasks:?}");
    let world = World::new(&mut dice, if is_calm { Weather::Calm } else { Weather::Cloud }, broken);
    let crew = Crew {
        split: (dice.u8(..6) == 0).then_some(Split { piece_bytes: 40, whole_bytes: u64::MAX }),
        round_rows: (dice.u8(..3) == 0).then(|| dice.u64(1..6)),
        ..Crew::new(setups, uploads)
    };
    world.lake.adopt(&mut crew.projects[0].clone()).unwrap();
    let (queue, mut outcomes) =
        (Mutex::new(Queue { tasks, retries: 0, started: [None; WORKERS] }), vec![Ok(()); WORKERS]);
    std::thread::scope(|scope| {
        for (worker, outcome) in outcomes.iter_mut().enumerate() {
            let (world, crew, queue) = (&world, &crew, &queue);
            scope.spawn(move || world.work(worker, || *outcome = work(world, worker, crew, queue)));
        }
    });
    world.cut_power();
    let alone = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let checked = outcomes
        .into_iter()
        .collect::<Result<()>>()
        .and_then(|()| alone.install(|| check_outcome(&world.lake, &crew, is_calm, replays)));
    checked
        .map(|()| Tally { pieces: crew.pieces.into_inner(), ..world.tally() })
        .map_err(|error| format!("{error}\n  {story}"))
}

#[test]
fn no_schedule_loses_anything() {
    let seeds = crate::seeds(200);
    let (tallies, failures): (Vec<_>, Vec<_>) = seeds.clone().map(|seed| simulate(seed, None)).partition(Result::is_ok);
    let failures: Vec<String> = failures.into_iter().filter_map(Result::err).collect();
    assert!(failures.is_empty(), "{} schedules failed:\n{}", failures.len(), failures.join("\n"));
    println!("seeds {seeds:?}: {:?}", tallies.into_iter().flatten().fold(Tally::default(), Tally::plus));
}

/// A twin that is staged during a plan, a piece's part removed under its worker, and verdicts copied in part.
#[test]
fn rare_schedules_lose_nothing() {
    for seed in [16_769, 11_226, 19_997, 5_830, 21_562] {
        simulate(seed, None).unwrap();
    }
}

fn assert_noticed(broken: Broken) {
    let failure = (0..500).find_map(|seed| simulate(seed, Some(broken)).err());
    println!("{broken:?}: {}", failure.expect("no schedule failed"));
}

#[test]
fn commits_that_overwrite_are_noticed() {
    assert_noticed(Broken::CommitsOverwrite);
}

#[test]
fn a_ledger_that_ignores_conditions_is_noticed() {
    assert_noticed(Broken::BlindLedger);
}

#[test]
fn acknowledging_before_syncing_is_noticed() {
    assert_noticed(Broken::NoSync);
}
