//! Wraps the store and the ledger, so that a seed decides which worker goes on at each call, and what goes wrong.
//!
//! Only the worker whose turn it is runs, so a schedule replays from its seed. The exceptions are the SQL engine's own
//! threads, whose calls come in any order within their worker's turn, and the order of randomly named files.

use std::io::Read;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::ThreadId;

use bytes::Bytes;
use fastrand::Rng;
use landfall_domain::{Error, Result};
use landfall_store::{Entry, Expect, Item, Lake, Ledger, Readable, Scan, Store, Upload, Write, Written};

use crate::memory::{Buffered, Memory, lake_in};

/// In the message of every error that was made here.
pub const INJECTED: &str = "injected fault";
pub const WORKERS: usize = 3;

/// A rule of docs/architecture.md that the wrappers break, to show that the simulation notices.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Broken {
    /// A commit takes its version even if another has.
    CommitsOverwrite,
    /// The ledger ignores conditions.
    BlindLedger,
    /// Data files are not synced before the record that names them.
    NoSync,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Weather {
    /// Workers race, and nothing fails.
    Calm,
    /// Anything may fail. A file is whole or absent, and the ledger applies units one by one.
    Cloud,
    /// One worker on a disk, where a power cut tears unsynced files, and one call to the ledger is one transaction.
    Laptop,
}

/// What a schedule went through.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tally {
    pub calls: u64,
    pub switches: u64,
    pub pieces: usize,
    pub failed_calls: u64,
    pub lost_replies: u64,
    pub repeated_writes: u64,
    pub crashes: u64,
    pub power_cuts: u64,
}

impl Tally {
    pub fn plus(self, other: Self) -> Self {
        Self {
            calls: self.calls + other.calls,
            pieces: self.pieces + other.pieces,
            switches: self.switches + other.switches,
            failed_calls: self.failed_calls + other.failed_calls,
            lost_replies: self.lost_replies + other.lost_replies,
            repeated_writes: self.repeated_writes + other.repeated_writes,
            crashes: self.crashes + other.crashes,
            power_cuts: self.power_cuts + other.power_cuts,
        }
    }
}

struct Turns {
    /// For the workers' own threads, and for all others.
    dice: [Rng; 2],
    turn: usize,
    working: Vec<usize>,
    tally: Tally,
}

pub struct World {
    /// The lake with nothing in the way.
    pub lake: Lake,
    stores: [Arc<Memory>; 2],
    weather: Weather,
    broken: Option<Broken>,
    /// One call in this many hands the turn on.
    switch_odds: u32,
    /// One read in this many goes wrong, and writes more often.
    fault_odds: Option<u32>,
    turns: Mutex<Turns>,
    wake: [Condvar; WORKERS],
}

impl World {
    pub fn new(dice: &mut Rng, weather: Weather, broken: Option<Broken>) -> Arc<Self> {
        let stores: [Arc<Memory>; 2] = Default::default();
        let turns = Turns {
            dice: [dice.fork(), dice.fork()],
            turn: 0,
            working: (0..if weather == Weather::Laptop { 1 } else { WORKERS }).collect(),
            tally: Tally::default(),
        };
        Arc::new(Self {
            lake: lake_in(stores[0].clone(), stores[1].clone()),
            stores,
            weather,
            broken,
            switch_odds: 1 << dice.u32(1..7),
            fault_odds: (weather != Weather::Calm).then(|| 1 << dice.u32(6..10)),
            turns: Mutex::new(turns),
            wake: Default::default(),
        })
    }

    pub fn tally(&self) -> Tally {
        self.turns.lock().unwrap().tally
    }

    pub fn cut_power(&self) {
        self.stores.iter().for_each(|store| store.cut_power(self.weather == Weather::Laptop));
    }

    /// Runs a worker in its turns, on a thread that also does all of its rayon work.
    pub fn work(&self, worker: usize, body: impl FnOnce() + Send) {
        drop(self.await_turn(self.turns.lock().unwrap(), worker));
        let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
        // The others must get their turns even if this one panics.
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| pool.install(body)));
        let mut turns = self.turns.lock().unwrap();
        turns.working.retain(|other| *other != worker);
        self.hand_on(&mut turns);
        drop(turns);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }

    fn hand_on(&self, turns: &mut Turns) {
        if let Some(&next) = turns.dice[0].choice(&turns.working) {
            turns.tally.switches += u64::from(next != turns.turn);
            turns.turn = next;
            self.wake[next].notify_one();
        }
    }

    fn await_turn<'a>(&self, turns: MutexGuard<'a, Turns>, worker: usize) -> MutexGuard<'a, Turns> {
        self.wake[worker].wait_while(turns, |turns| turns.turn != worker).unwrap()
    }

    /// The lake as one new process on this worker's thread reaches it.
    pub fn start_process(self: &Arc<Self>, worker: usize) -> Lake {
        let (thread, power_cuts) = (std::thread::current().id(), self.tally().power_cuts);
        let process = Arc::new(Process { world: self.clone(), worker, thread, power_cuts, has_crashed: false.into() });
        let [raw, tables] = self.stores.clone().map(|store| Arc::new(Faulty { process: process.clone(), store }));
        Lake { raw, tables, ledger: process }
    }
}

struct Process {
    world: Arc<World>,
    worker: usize,
    thread: ThreadId,
    /// How many there had been when it started. It does not outlive the next.
    power_cuts: u64,
    has_crashed: AtomicBool,
}

#[derive(PartialEq)]
enum Call {
    Read,
    Write,
    /// A client may send it again unasked, and be told of its own first try.
    Put,
}

impl Process {
    fn call<T>(&self, kind: Call, action: impl Fn() -> Result<T>) -> Result<T> {
        let (world, is_own) = (&self.world, std::thread::current().id() == self.thread);
        let (mut turns, fault) = (world.turns.lock().unwrap(), Err(Error::transient(INJECTED)));
        if is_own && turns.dice[0].u32(..world.switch_odds) == 0 {
            world.hand_on(&mut turns);
            turns = self.world.await_turn(turns, self.worker);
        }
        if self.has_crashed.load(SeqCst) || turns.tally.power_cuts > self.power_cuts {
            return fault;
        }
        let Turns { dice, tally, .. } = &mut *turns;
        let dice = &mut dice[usize::from(!is_own)];
        tally.calls += 1;
        if world.fault_odds.is_none_or(|odds| dice.u32(..if kind == Call::Read { odds } else { odds / 8 }) > 0) {
            return action();
        }
        if kind == Call::Put && dice.u8(..4) == 0 {
            tally.repeated_writes += 1;
            return action().and_then(|_| action());
        }
        let takes_effect = kind != Call::Read && dice.bool();
        if takes_effect {
            action()?;
        }
        match dice.u8(..6) {
            0 => {
                tally.power_cuts += 1;
                world.cut_power();
            }
            1 | 2 => {
                tally.crashes += 1;
                self.has_crashed.store(true, SeqCst);
            }
            _ if takes_effect => tally.lost_replies += 1,
            _ => tally.failed_calls += 1,
        }
        fault
    }
}

impl Ledger for Process {
    fn get(&self, partition: &str, keys: &[&str]) -> Result<Vec<Option<Item>>> {
        // As on DynamoDB, several items are not read at one instant.
        let one = |key: &&str| self.call(Call::Read, || self.world.lake.ledger.get(partition, &[key]));
        Ok(keys.iter().map(one).collect::<Result<Vec<_>>>()?.concat())
    }

    fn scan(&self, partition: &str, scan: Scan<'_>) -> Result<Vec<Item>> {
        self.call(Call::Read, || self.world.lake.ledger.scan(partition, scan))
    }

    fn write(&self, units: &[Vec<Write>]) -> Result<Vec<bool>> {
        if self.world.weather == Weather::Laptop {
            return self.call(Call::Write, || self.world.lake.ledger.write(units));
        }
        let is_blind = self.world.broken == Some(Broken::BlindLedger);
        let sent =
            |write: &Write| Write { expect: if is_blind { Expect::Anything } else { write.expect }, ..write.clone() };
        units
            .iter()
            .map(|unit| self.call(Call::Write, || self.world.lake.write(unit.iter().map(sent).collect())))
            .collect()
    }
}

struct Faulty {
    process: Arc<Process>,
    store: Arc<Memory>,
}

impl Readable for Faulty {
    fn get_range(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        self.process.call(Call::Read, || self.store.get_range(path, range.clone()))
    }

    fn open(&self, path: &str, offset: u64) -> Result<Box<dyn Read + Send>> {
        self.process.call(Call::Read, || self.store.open(path, offset))
    }
}

impl Store for Faulty {
    fn get(&self, path: &str) -> Result<Option<Bytes>> {
        self.process.call(Call::Read, || self.store.get(path))
    }

    fn create(&self, path: &str, _bytes: u64) -> Result<Box<dyn Upload + '_>> {
        Ok(Buffered::start(self, path))
    }

    fn put(&self, path: &str, content: Bytes) -> Result<Written> {
        self.process.call(Call::Put, || self.store.put(path, content.clone()))
    }

    fn commit(&self, path: &str, content: Bytes) -> Result<Written> {
        let overwrite = || self.store.replace(path, content.clone()).map(|()| Written::Created);
        self.process.call(Call::Put, || match self.process.world.broken {
            Some(Broken::CommitsOverwrite) => self.store.sync().and_then(|()| overwrite()),
            Some(Broken::NoSync) if self.store.get(path)?.is_none() => overwrite(),
            Some(Broken::NoSync) => Ok(Written::Exists),
            _ => self.store.commit(path, content.clone()),
        })
    }

    fn replace(&self, path: &str, content: Bytes) -> Result<()> {
        self.process.call(Call::Write, || self.store.replace(path, content.clone()))
    }

    fn copy(&self, from: &str, to: &str) -> Result<()> {
        self.process.call(Call::Write, || self.store.copy(from, to))
    }

    fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        self.process.call(Call::Read, || self.store.list(folder))
    }

    fn delete(&self, paths: &[String]) -> Result<()> {
        paths.chunks(1).try_for_each(|path| self.process.call(Call::Write, || self.store.delete(path)))
    }

    fn sync(&self) -> Result<()> {
        let is_skipped = self.process.world.broken == Some(Broken::NoSync);
        self.process.call(Call::Write, || if is_skipped { Ok(()) } else { self.store.sync() })
    }

    fn location(&self, path: &str) -> String {
        self.store.location(path)
    }
}
