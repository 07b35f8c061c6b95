//! Where things lie in a lake. docs/lake-format.md describes the same layout.

use landfall_domain::{BatchId, Time};

/// A local lake's ledger.
pub const LEDGER: &str = "ledger.db";

/// Under raw: the lake's format version.
pub const FORMAT: &str = "_format.json";
/// Under raw: each batch's receipt.
pub const RECEIPTS: &str = "_receipts";
/// Under raw: each retraction and restore.
pub const RETRACTIONS: &str = "_retractions";

/// Plans and results of files that are being staged in pieces.
pub const WORK: &str = "work";

/// Under raw: a batch's copy. It keeps the end of the file's name, so that a person can find and open it.
pub fn raw_copy(source: &str, file: &str, arrived_at: Time, batch: &BatchId) -> String {
    let name = file.rsplit('/').next().unwrap_or(file);
    let plain = |c: char| if c.is_ascii_alphanumeric() || ".-_".contains(c) { c } else { '_' };
    let name: String = name.chars().map(plain).collect();
    format!("{source}/{}/{batch}-{}", arrived_at.date_naive(), &name[name.len().saturating_sub(100)..])
}

pub fn staged(source: &str) -> String {
    format!("staged/{source}")
}

pub fn quarantine(source: &str) -> String {
    format!("quarantine/{source}")
}

pub fn integration(source: &str) -> String {
    format!("integration/{source}")
}

pub fn history(source: &str) -> String {
    format!("history/{source}")
}

pub fn model(schema: &str, name: &str) -> String {
    format!("{schema}/{name}")
}
