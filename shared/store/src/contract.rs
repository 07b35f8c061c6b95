//! The behaviour that every store and every ledger must show. Each implementation's tests run these on an empty one.

use std::io::Read;

use bytes::Bytes;
use landfall_domain::{Context, Result};

use crate::{Expect, Ledger, Scan, Store, Write, Written};

/// # Panics
/// Where the store breaks the contract.
pub fn check_store(store: &dyn Store) -> Result<()> {
    files_are_written_once(store)?;
    uploads_appear_only_when_finished(store)?;
    one_of_many_commits_wins(store)?;
    listings_are_whole_and_sorted(store)
}

fn files_are_written_once(store: &dyn Store) -> Result<()> {
    let path = "once/a b+c%25 é.csv";
    assert_eq!(store.get(path)?, None);
    assert!(store.open(path, 0).is_err() && store.get_range(path, 0..1).is_err());
    assert_eq!(store.put(path, "first".into())?, Written::Created);
    assert_eq!(store.put(path, "second".into())?, Written::Exists);
    assert_eq!(store.commit(path, "third".into())?, Written::Exists);
    assert_eq!(store.get_range(path, 1..4)?, "irs");
    assert!(store.get_range(path, 3..9).is_err(), "a range past the end is an error");
    store.copy(path, "once/copy")?;
    store.delete(&[path.to_owned(), "once/never-there".to_owned()])?;
    assert_eq!((store.get(path)?, store.get("once/copy")?), (None, Some("first".into())));
    store.replace("once/hint", "old".into())?;
    store.replace("once/hint", "new".into())?;
    assert_eq!(store.get("once/hint")?, Some("new".into()));
    store.sync()
}

fn uploads_appear_only_when_finished(store: &dyn Store) -> Result<()> {
    let large: Vec<u8> = (0..20_000_000_u32).map(|n| (n % 251) as u8).collect();
    for (path, content) in [("upload/empty", &large[..0]), ("upload/small", &large[..9]), ("upload/large", &large[..])]
    {
        let start = || -> Result<_> {
            let mut upload = store.create(path, content.len() as u64)?;
            upload.write_all(content).context("uploading")?;
            Ok(upload)
        };
        drop(start()?);
        assert_eq!(store.get(path)?, None);
        assert_eq!(start()?.finish()?, Written::Created);
        assert_eq!(start()?.finish()?, Written::Exists);
        for offset in [0, content.len() / 2] {
            let mut read = Vec::new();
            store.open(path, offset as u64)?.read_to_end(&mut read).context("reading")?;
            assert!(read == content[offset..], "{path} reads back from {offset}");
        }
    }
    Ok(())
}

fn one_of_many_commits_wins(store: &dyn Store) -> Result<()> {
    let outcomes = at_once(|writer| store.commit("race/0.json", Bytes::from(vec![writer])))?;
    let winners: Vec<u8> = (0..).zip(outcomes).filter(|(_, won)| *won == Written::Created).map(|(n, _)| n).collect();
    assert_eq!(winners.len(), 1);
    assert_eq!(store.get("race/0.json")?, Some(winners.into()));
    Ok(())
}

fn listings_are_whole_and_sorted(store: &dyn Store) -> Result<()> {
    // More than one page of an S3 listing.
    let paths: Vec<String> = (0..1_010).map(|n| format!("many/{}/{n:04} +é", n / 500)).collect();
    for path in paths.iter().rev().chain([&"many-more/a".to_owned()]) {
        store.put(path, "ab".into())?;
    }
    store.sync()?;
    let listed = store.list("many")?;
    assert!(listed.iter().map(|entry| &entry.path).eq(&paths) && listed.iter().all(|entry| entry.bytes == 2));
    store.delete(&paths)?;
    assert_eq!((store.list("many")?, store.list("nowhere")?), (vec![], vec![]));
    Ok(())
}

/// # Panics
/// Where the ledger breaks the contract.
pub fn check_ledger(ledger: &dyn Ledger) -> Result<()> {
    units_apply_whole_or_not_at_all(ledger)?;
    one_of_many_writers_wins(ledger)?;
    scans_follow_the_keys(ledger)
}

fn put(partition: &str, key: &str, expect: Expect, body: &str) -> Write {
    Write { partition: partition.into(), key: key.into(), expect, body: Some(body.into()) }
}

fn units_apply_whole_or_not_at_all(ledger: &dyn Ledger) -> Result<()> {
    let read = || -> Result<Vec<_>> {
        let items = ledger.get("unit", &["b", "a", "c"])?;
        Ok(items.into_iter().map(|item| item.map(|item| (item.version, item.body))).collect())
    };
    assert_eq!(ledger.write(&[vec![put("unit", "a", Expect::Absent, "é")]])?, [true]);
    let refused = vec![put("unit", "b", Expect::Anything, ""), put("unit", "a", Expect::Absent, "no")];
    assert_eq!(ledger.write(&[refused, vec![put("unit", "c", Expect::Anything, "")]])?, [false, true]);
    assert_eq!(read()?, [None, Some((1, "é".into())), Some((1, String::new()))]);
    assert_eq!(ledger.write(&[vec![put("unit", "b", Expect::Version(1), "no")]])?, [false]);
    let delete = Write { body: None, ..put("unit", "c", Expect::Anything, "") };
    assert_eq!(ledger.write(&[vec![put("unit", "a", Expect::Version(1), "next"), delete]])?, [true]);
    assert_eq!(read()?, [None, Some((2, "next".into())), None]);
    Ok(())
}

fn one_of_many_writers_wins(ledger: &dyn Ledger) -> Result<()> {
    let outcomes = at_once(|_| ledger.write(&[vec![put("race", "a", Expect::Absent, "")]]))?;
    assert_eq!(outcomes.concat().into_iter().filter(|won| *won).count(), 1);
    Ok(())
}

fn scans_follow_the_keys(ledger: &dyn Ledger) -> Result<()> {
    // More than one page of a DynamoDB query, and more keys than one BatchGetItem takes.
    let keys: Vec<String> = (0..130).map(|n| format!("{n:03}")).collect();
    let body = "x".repeat(10_000);
    ledger.write(&keys.iter().map(|key| vec![put("scan", key, Expect::Absent, &body)]).collect::<Vec<_>>())?;
    let scan = |scan| -> Result<Vec<_>> { Ok(ledger.scan("scan", scan)?.into_iter().map(|item| item.key).collect()) };
    assert_eq!(scan(Scan::default())?, keys);
    assert_eq!(scan(Scan { prefix: "12", after: Some("127"), ..Scan::default() })?, ["128", "129"]);
    assert_eq!(scan(Scan { descending: true, after: Some("100"), limit: Some(2), ..Scan::default() })?, ["099", "098"]);
    let found = ledger.get("scan", &keys.iter().map(String::as_str).collect::<Vec<_>>())?;
    assert!(found.into_iter().flatten().map(|item| item.key).eq(keys));
    assert_eq!(ledger.scan("scanned", Scan::default())?, []);
    Ok(())
}

fn at_once<T: Send>(work: impl Fn(u8) -> Result<T> + Sync) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..6).map(|n| scope.spawn(move || work(n))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
