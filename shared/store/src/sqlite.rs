//! The ledger in one SQLite file. One call to `write` is one transaction and one sync.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use landfall_domain::{Context, Result};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Row, TransactionBehavior};

use crate::{Expect, Item, Ledger, Scan, Write};

const TABLE: &str = "CREATE TABLE IF NOT EXISTS items (
    partition TEXT NOT NULL, key TEXT NOT NULL, version INTEGER NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (partition, key)) WITHOUT ROWID";

pub struct Sqlite {
    path: PathBuf,
    connection: Mutex<Connection>,
}

impl Sqlite {
    /// `:memory:` gives an empty ledger that is never saved.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || -> rusqlite::Result<Connection> {
            let connection = Connection::open(path)?;
            connection.busy_timeout(Duration::from_secs(60))?;
            // A checkpoint on every exit would cost a small run two more syncs.
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            connection.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
                 PRAGMA wal_autocheckpoint = 200; PRAGMA journal_size_limit = 0; PRAGMA cache_size = -16000;",
            )?;
            connection.execute_batch(TABLE)?;
            Ok(connection)
        };
        let connection = open()
            .context(format_args!("cannot open the ledger {}, whose disk may be full or read-only", path.display()))?;
        Ok(Self { path: path.to_owned(), connection: Mutex::new(connection) })
    }

    /// Whether the file is there and SQLite finds it corrupt, which is more than being out of reach.
    pub fn is_corrupt(path: &Path) -> bool {
        let check = || {
            let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            connection.query_row("PRAGMA quick_check(1)", (), |row| row.get::<_, String>(0))
        };
        match check() {
            Ok(verdict) => verdict != "ok",
            Err(error) => {
                matches!(error.sqlite_error_code(), Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt))
            }
        }
    }

    fn with<T>(&self, verb: &str, action: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        let mut connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        action(&mut connection).context(format_args!("cannot {verb} the ledger {}", self.path.display()))
    }
}

fn item(row: &Row<'_>) -> rusqlite::Result<Item> {
    Ok(Item { key: row.get(0)?, version: row.get::<_, i64>(1)? as u64, body: row.get(2)? })
}

fn get(connection: &Connection, partition: &str, key: &str) -> rusqlite::Result<Option<Item>> {
    let sql = "SELECT key, version, body FROM items WHERE partition = ? AND key = ?";
    connection.prepare_cached(sql)?.query_row((partition, key), item).optional()
}

fn holds(connection: &Connection, write: &Write) -> rusqlite::Result<bool> {
    let found = || {
        let mut select = connection.prepare_cached("SELECT version FROM items WHERE partition = ? AND key = ?")?;
        select.query_row((&write.partition, &write.key), |row| Ok(row.get::<_, i64>(0)? as u64)).optional()
    };
    match write.expect {
        Expect::Anything => Ok(true),
        Expect::Absent => found().map(|version| version.is_none()),
        Expect::Version(expected) => found().map(|version| version == Some(expected)),
    }
}

fn apply(connection: &Connection, write: &Write) -> rusqlite::Result<usize> {
    let Write { partition, key, expect, body } = write;
    match body {
        Some(body) => connection.prepare_cached("INSERT OR REPLACE INTO items VALUES (?, ?, ?, ?)")?.execute((
            partition,
            key,
            expect.next_version() as i64,
            body,
        )),
        None => {
            connection.prepare_cached("DELETE FROM items WHERE partition = ? AND key = ?")?.execute((partition, key))
        }
    }
}

impl Ledger for Sqlite {
    fn get(&self, partition: &str, keys: &[&str]) -> Result<Vec<Option<Item>>> {
        self.with("read", |connection| {
            let snapshot = connection.transaction()?;
            keys.iter().map(|key| get(&snapshot, partition, key)).collect()
        })
    }

    fn scan(&self, partition: &str, scan: Scan<'_>) -> Result<Vec<Item>> {
        let (mut from, mut to) = (scan.prefix.to_owned(), format!("{}{}", scan.prefix, char::MAX));
        match scan.after {
            Some(key) if scan.descending => to = key.to_owned(),
            Some(key) => from = format!("{key}\u{1}"),
            None => {}
        }
        let sql = format!(
            "SELECT key, version, body FROM items WHERE partition = ? AND key >= ? AND key < ? ORDER BY key {} LIMIT ?",
            if scan.descending { "DESC" } else { "ASC" }
        );
        let limit = scan.limit.map_or(-1, |limit| limit as i64);
        self.with("read", |connection| {
            connection.prepare_cached(&sql)?.query_map((partition, from, to, limit), item)?.collect()
        })
    }

    fn write(&self, units: &[Vec<Write>]) -> Result<Vec<bool>> {
        if units.is_empty() {
            return Ok(Vec::new());
        }
        self.with("write", |connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            // In the order of their keys, the writes fill pages one after another.
            let mut sorted: Vec<_> = units.iter().enumerate().collect();
            sorted.sort_by_key(|(_, unit)| unit.first().map(|write| (&write.partition, &write.key)));
            let mut applied = vec![false; units.len()];
            for (at, unit) in sorted {
                let allowed =
                    unit.iter().try_fold(true, |all, write| holds(&transaction, write).map(|one| all && one))?;
                if allowed {
                    unit.iter().try_for_each(|write| apply(&transaction, write).map(drop))?;
                }
                applied[at] = allowed;
            }
            transaction.commit()?;
            // The first write has folded a long log into the file. A run's later writes change the same pages again.
            connection.pragma_update(None, "wal_autocheckpoint", 4_000).map(|()| applied)
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn sqlite_keeps_the_ledger_contract() {
        let root = tempfile::tempdir().unwrap();
        crate::contract::check_ledger(&super::Sqlite::open(&root.path().join("ledger.db")).unwrap()).unwrap();
    }
}
