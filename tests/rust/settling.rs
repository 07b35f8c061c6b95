//! A sweep looks only at pending batches, so a merge must leave one until all its verdicts are in the ledger.

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering::SeqCst};

use fastrand::Rng;
use landfall_domain::{Error, Result, now};
use landfall_store::{Item, Lake, Ledger, Scan, Write, paths};
use landfall_table::Table;

use crate::faults::INJECTED;
use crate::memory::lake_in;
use crate::uploads::{SOURCE, STRATEGIES, Setup, random_uploads};
use crate::workers::{Crew, Task};

/// A ledger that applies only so many units.
struct Stopping(Arc<dyn Ledger>, AtomicIsize);

impl Ledger for Stopping {
    fn get(&self, partition: &str, keys: &[&str]) -> Result<Vec<Option<Item>>> {
        self.0.get(partition, keys)
    }

    fn scan(&self, partition: &str, scan: Scan<'_>) -> Result<Vec<Item>> {
        self.0.scan(partition, scan)
    }

    fn write(&self, units: &[Vec<Write>]) -> Result<Vec<bool>> {
        let one = |unit: &Vec<Write>| match self.1.fetch_sub(1, SeqCst) {
            ..=0 => Err(Error::transient(INJECTED)),
            _ => self.0.write(std::slice::from_ref(unit)).map(|applied| applied[0]),
        };
        units.iter().map(one).collect()
    }
}

#[test]
fn wherever_a_merge_stops_a_batch_is_left_pending_for_the_sweep() {
    for (seed, units) in (0..10).flat_map(|seed| (0..12).map(move |units| (seed, units))) {
        let (mut dice, lake) = (Rng::with_seed(seed), lake_in(Arc::default(), Arc::default()));
        let setup = Setup::random(STRATEGIES[seed as usize % STRATEGIES.len()], &mut dice);
        let crew = Crew::new(vec![setup], random_uploads(3, 4, &mut dice));
        lake.adopt(&mut setup.project()).unwrap();
        crew.perform(&lake, Task::Event(2), now()).unwrap();
        let stopping = Lake { ledger: Arc::new(Stopping(lake.ledger.clone(), units.into())), ..lake.clone() };
        _ = crew.perform(&stopping, Task::Event(0), now());
        let table = Table::new(&lake.tables, paths::integration(SOURCE)).latest().unwrap().unwrap();
        let is_copied =
            table.state::<serde_json::Value>().unwrap()["merge"] == lake.merged(SOURCE).unwrap().unwrap().merge;
        assert!(is_copied || !lake.pending_ids(SOURCE).unwrap().is_empty(), "seed {seed}, {units} units");
    }
}
