//! Batch ids and content hashes.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::Error;

/// A SHA-256.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest(pub [u8; 32]);

impl Digest {
    /// Stands for a hash that is still being worked out.
    pub const UNKNOWN: Self = Self([0; 32]);

    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The hash of a list, which no other cut of the same bytes shares.
    pub fn of_parts<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> Self {
        let mut hasher = Sha256::new();
        for part in parts {
            hasher.update((part.as_ref().len() as u64).to_le_bytes());
            hasher.update(part);
        }
        Self(hasher.finalize().into())
    }

    /// The first `digits` hexadecimal digits.
    pub fn short(&self, digits: usize) -> String {
        let mut text = self.to_string();
        text.truncate(digits);
        text
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = [0; 64];
        hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
        f.pad(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl TryFrom<String> for Digest {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

/// Names one version of one landing file, for one source.
///
/// The 24 hexadecimal digits are a hash of the name, a count, and a hash of the version. So a name's versions
/// lie together in the ledger, and versions that arrived at the same instant sort in the order they were written.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct BatchId(String);

impl BatchId {
    const DIGITS: usize = 24;

    /// `ordinal` counts the older versions of `file` that have the same arrival.
    pub fn new(source: &str, file: &str, version: &str, ordinal: u16) -> Self {
        let version = Digest::of_parts([source, file, version]).short(12);
        Self(format!("{}{:03x}{version}", Self::prefix(source, file), ordinal.min(0xfff)))
    }

    /// What the ids of all versions of `file` start with. A few other files may share it.
    pub fn prefix(source: &str, file: &str) -> String {
        Digest::of_parts([source, file]).short(9)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl std::borrow::Borrow<str> for BatchId {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for BatchId {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        if text.len() == Self::DIGITS && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
            return Ok(Self(text));
        }
        Err(Error::settings(format!("`{text}` is not a batch id. Ids are in the batch_id column of ledger.batches")))
    }
}

impl FromStr for BatchId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for BatchId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_of_one_instant_sort_by_their_ordinal() {
        let ids: Vec<_> = (0..40).map(|n| BatchId::new("t", "t/a.csv", &format!("v{}", 97 * n % 40), n)).collect();
        assert!(ids.is_sorted());
        assert!(ids.iter().all(|id| id.as_str().starts_with(&BatchId::prefix("t", "t/a.csv"))));
        assert_eq!(ids[3].as_str().parse(), Ok(ids[3].clone()));
    }
}
