//! The least that a ledger's database must do. The records, and the rules for changing them, are written once
//! above this trait.

use landfall_domain::Result;

/// The most writes in one atomic unit, which is DynamoDB's limit.
pub const UNIT_WRITES: usize = 100;

/// Items lie in partitions, sorted by the bytes of their key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Item {
    pub key: String,
    pub version: u64,
    pub body: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Expect {
    Anything,
    Absent,
    Version(u64),
}

impl Expect {
    /// The version that a write with this condition gives its item.
    pub fn next_version(self) -> u64 {
        if let Self::Version(version) = self { version + 1 } else { 1 }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Write {
    pub partition: String,
    pub key: String,
    pub expect: Expect,
    /// `None` deletes the item.
    pub body: Option<String>,
}

/// Which of a partition's items to read. The default is all of them, in ascending order.
#[derive(Debug, Clone, Copy, Default)]
pub struct Scan<'a> {
    pub prefix: &'a str,
    /// Only items past this key, in the scan's direction. It must start with the prefix.
    pub after: Option<&'a str>,
    pub descending: bool,
    pub limit: Option<usize>,
}

/// Every read sees every write that has returned.
pub trait Ledger: Send + Sync {
    /// One answer for each key, in order.
    fn get(&self, partition: &str, keys: &[&str]) -> Result<Vec<Option<Item>>>;

    fn scan(&self, partition: &str, scan: Scan<'_>) -> Result<Vec<Item>>;

    /// Applies each unit whole and durably, unless one of its conditions fails, and says which were applied.
    ///
    /// Units are independent, and none names an item twice. After an error any of them may have been applied.
    fn write(&self, units: &[Vec<Write>]) -> Result<Vec<bool>>;
}
