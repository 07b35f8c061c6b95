//! Removes the files and log entries that no retained version needs, crash orphans included.

use std::collections::HashSet;

use landfall_domain::{Result, Time};

use crate::log::LOG;
use crate::{Table, checkpoint};

impl Table {
    /// Keeps every version from `keep_from` on, every version that was current at or after `cutoff`, and every
    /// file written since `cutoff`, which a running step may be about to commit. Returns how many files went.
    pub fn vacuum(&self, keep_from: Option<u64>, cutoff: Time) -> Result<usize> {
        // Listed before the log is read: a file committed in between is then either young or seen as needed.
        let listed = self.store.list(self.folder())?;
        let log_folder = self.path(&format!("{LOG}/"));
        let log_entry = |path: &str| -> Option<(u64, String)> {
            let (version, suffix) = path.strip_prefix(&log_folder)?.split_once('.')?;
            Some((version.parse().ok()?, suffix.to_owned()))
        };
        let old = || listed.iter().filter(|entry| entry.modified < cutoff);
        let versions = |suffix: &'static str| {
            old().filter_map(|e| log_entry(&e.path)).filter(move |(_, s)| s == suffix).map(|(v, _)| v)
        };
        let (mut needed, mut log_from) = (HashSet::new(), 0);
        if let Some(latest) = self.latest()? {
            let oldest = versions("json").min().unwrap_or(0);
            let floor = versions("json").max().unwrap_or(0).min(keep_from.unwrap_or(u64::MAX)).max(oldest);
            let first = self.at(floor)?;
            let mut files = [first.files, first.tombstones].concat();
            for version in floor..=latest.version {
                for action in self.actions(version, None)? {
                    files.extend(action.add);
                    files.extend(
                        action.commit_info.and_then(|info| info.landfall).into_iter().flat_map(|own| own.tombstones),
                    );
                }
                for file in files.drain(..) {
                    needed.extend(
                        file.deletion_vector.map(|vector| vector.file_name()).transpose()?.map(|name| self.path(&name)),
                    );
                    needed.insert(self.path(&file.path));
                }
            }
            let limit = floor.min(self.last_checkpoint()?.unwrap_or(0));
            log_from = versions(checkpoint::SUFFIX).filter(|version| *version <= limit).max().unwrap_or(0);
        }
        let unneeded = |path: &&String| match log_entry(path) {
            Some((version, _)) => version < log_from,
            None => !path.starts_with(&log_folder) && !needed.contains(*path),
        };
        let garbage: Vec<String> = old().map(|entry| &entry.path).filter(unneeded).cloned().collect();
        self.store.delete(&garbage).map(|()| garbage.len())
    }
}
