//! A lake: raw, the tables derived from it, and the ledger.

use std::path::Path;
use std::sync::Arc;

use landfall_domain::{Context, Result};

use crate::{Folder, Ledger, Sqlite, Store};

#[derive(Clone)]
pub struct Lake {
    /// Write-once copies and facts. With the project, this rebuilds the other two.
    pub raw: Arc<dyn Store>,
    pub tables: Arc<dyn Store>,
    pub ledger: Arc<dyn Ledger>,
}

impl Lake {
    /// Opens the lake in a local folder. Where there is no folder, it reads as empty.
    pub fn local(root: &Path) -> Result<Self> {
        let exists = root.try_exists().context(root.display())?;
        let raw = Folder::new(root.join("raw")).read_only();
        // Before the ledger is opened, since a newer format may keep it another way.
        crate::raw::check_format(&raw)?;
        let ledger = Sqlite::open(&if exists { root.join(crate::paths::LEDGER) } else { ":memory:".into() })?;
        Ok(Self { raw: Arc::new(raw), tables: Arc::new(Folder::new(root)), ledger: Arc::new(ledger) })
    }
}

/// A random token for names that must never repeat.
pub fn unique() -> String {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    format!("{:016x}", high ^ low)
}
