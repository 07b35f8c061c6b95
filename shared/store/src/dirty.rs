//! The local files and folders that have changed since the last sync.
//!
//! Once enough has been written, a thread starts syncing it, so that the disk works while the cores do.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const AHEAD_BYTES: usize = 16 << 20;
/// What a write costs a disk, however small it is.
const LEAST_BYTES: usize = 64 << 10;
/// Flushing a whole file system also waits for other programs' data, so it pays only for this many files.
const MANY_FILES: usize = 64;

#[derive(Default)]
pub struct Dirty {
    paths: Mutex<BTreeSet<PathBuf>>,
    bytes: AtomicUsize,
    is_ahead: AtomicBool,
    /// Held while syncing, so that no sync returns before an earlier one that took its files. It keeps the error of
    /// one that ran ahead, since the system reports a failed write only once.
    syncing: Mutex<Option<io::Error>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Dirty {
    pub fn add(&self, paths: impl IntoIterator<Item = PathBuf>) {
        lock(&self.paths).extend(paths);
    }

    /// Counts bytes that were written to `file`.
    pub fn wrote(self: &Arc<Self>, file: &Path, bytes: usize) {
        let bytes = bytes.max(LEAST_BYTES);
        if self.bytes.fetch_add(bytes, Relaxed) + bytes < AHEAD_BYTES || self.is_ahead.swap(true, Relaxed) {
            return;
        }
        self.add([file.to_owned()]);
        let dirty = self.clone();
        // Without the thread, the next sync does all the work.
        _ = std::thread::Builder::new().spawn(move || {
            let mut failure = lock(&dirty.syncing);
            *failure = failure.take().or_else(|| dirty.flush().err());
            dirty.is_ahead.store(false, Relaxed);
        });
    }

    pub fn sync(&self) -> io::Result<()> {
        let mut failure = lock(&self.syncing);
        failure.take().map_or_else(|| self.flush(), Err)
    }

    fn flush(&self) -> io::Result<()> {
        self.bytes.store(0, Relaxed);
        let paths = std::mem::take(&mut *lock(&self.paths));
        sync_all(&paths).inspect_err(|_| self.add(paths))
    }
}

fn sync_all(paths: &BTreeSet<PathBuf>) -> io::Result<()> {
    for path in paths.iter().rev() {
        match File::open(if path.as_os_str().is_empty() { Path::new(".") } else { path }) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            #[cfg(target_os = "linux")]
            Ok(file) if paths.len() > MANY_FILES => return Ok(rustix::fs::syncfs(file)?),
            opened => opened?.sync_all()?,
        }
    }
    Ok(())
}
