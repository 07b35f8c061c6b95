//! A project's own lake, held by one process at a time.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use landfall_domain::release::{PresentOutcome, PresentRequest};
use landfall_domain::{Context, Progress, Project, Result};
use landfall_ingest::{FolderScan, Settle};
use landfall_present::{Models, present};
use landfall_store::{Folder, Lake, Sqlite, Store, check_format, paths};
use rayon::{ThreadBuilder, ThreadPoolBuilder};

use crate::upkeep::remove_orphan_parts;
use crate::{Intake, Loaded, load, take_in, upkeep};

pub struct LocalLake {
    pub lake: Lake,
    /// The project's folder.
    root: PathBuf,
    /// Locked until this is dropped. It is not empty while work is unfinished.
    lock: File,
}

/// All that one run did.
#[derive(Debug)]
pub struct Run {
    pub scan: FolderScan,
    pub sources: Vec<Loaded>,
    /// `None` if a source failed, since a release would then mix new inputs with old.
    pub release: Option<PresentOutcome>,
}

impl LocalLake {
    /// Opens or makes the lake of the project in `root`. If another process holds it, calls `waiting` and waits.
    pub fn lock(root: &Path, waiting: impl FnOnce()) -> Result<Self> {
        Self::open(root, waiting, |_| Ok(()))
    }

    /// As [`LocalLake::lock`], but a corrupt ledger is moved aside, so that a replay can make a new one.
    pub fn salvage(root: &Path, tell: impl Fn(String)) -> Result<Self> {
        let set_aside = |folder: &Path| {
            let (ledger, kept) = (folder.join(paths::LEDGER), folder.join("ledger.corrupt.db"));
            check_format(&Folder::new(folder.join("raw")))?;
            if Sqlite::is_corrupt(&ledger) {
                Folder::new(folder).delete(&["wal", "shm"].map(|side| format!("{}-{side}", paths::LEDGER)))?;
                std::fs::rename(&ledger, &kept).context(ledger.display())?;
                tell(format!("warning: the ledger is corrupt, and was moved to {}", kept.display()));
            }
            Ok(())
        };
        Self::open(root, || tell("waiting for another run to finish".into()), set_aside)
    }

    fn open(root: &Path, waiting: impl FnOnce(), prepare: impl FnOnce(&Path) -> Result<()>) -> Result<Self> {
        let folder = root.join("lake");
        let take = || {
            if !folder.exists() {
                std::fs::create_dir_all(&folder)?;
                File::open(folder.join(".."))?.sync_all()?;
            }
            let lock = File::options().write(true).create(true).truncate(false).open(folder.join(".lock"))?;
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    waiting();
                    lock.lock()
                }
                other => other.map_err(std::io::Error::from),
            }
            .map(|()| lock)
        };
        let lock = take().context(format_args!("cannot write to the lake {}", folder.display()))?;
        prepare(&folder)?;
        Ok(Self { lake: Lake::local(&folder)?, root: root.to_owned(), lock })
    }

    /// Takes in what is new in landing, loads it, and publishes the models.
    pub fn run(
        &self,
        project: &mut Project,
        models: &Models,
        request: &PresentRequest,
        settle: Settle,
        progress: &dyn Progress,
    ) -> Result<Run> {
        let landing = self.root.join("landing");
        self.work(project, models, request, progress, |project| {
            take_in(&self.lake, project, &landing, settle, progress)
        })
    }

    /// Loads what the ledger has pending and publishes the models, without looking at landing.
    pub fn catch_up(
        &self,
        project: &mut Project,
        models: &Models,
        request: &PresentRequest,
        progress: &dyn Progress,
    ) -> Result<Run> {
        self.work(project, models, request, progress, |_| Ok(Intake::default()))
    }

    fn work(
        &self,
        project: &mut Project,
        models: &Models,
        request: &PresentRequest,
        progress: &dyn Progress,
        ingest: impl FnOnce(&Project) -> Result<Intake> + Send,
    ) -> Result<Run> {
        let (lake, folder) = (&self.lake, self.root.join("lake"));
        let mark = |unfinished: bool| self.lock.set_len(unfinished.into()).context(folder.display());
        let was_interrupted = self.lock.metadata().context(folder.display())?.len() > 0;
        if was_interrupted {
            // First, since a full disk may be what interrupted it.
            [folder.clone(), folder.join("raw")].into_iter().try_for_each(|folder| Folder::new(folder).recover())?;
            lake.source_names()?.iter().try_for_each(|source| remove_orphan_parts(lake, source, None))?;
        }
        mark(true)?;
        lake.adopt(project)?;
        let take = || ingest(project).map(|intake| (load(lake, project, &intake.staged, progress), intake));
        // These threads end before the models are built, which hands all their memory on to the SQL engine's.
        let taken = ThreadPoolBuilder::new().build_scoped(ThreadBuilder::run, |pool| pool.install(take));
        let (sources, Intake { scan, left_parts, .. }) = taken.context("starting threads")??;
        if sources.iter().any(|loaded| loaded.failure.is_some()) {
            return Ok(Run { scan, sources, release: None });
        }
        let is_untidy = |loaded: &&Loaded| loaded.left_parts || was_interrupted || left_parts.contains(&loaded.source);
        for loaded in sources.iter().filter(is_untidy) {
            remove_orphan_parts(lake, &loaded.source, None)?;
        }
        let release = present(lake, project, models, request, progress)?;
        upkeep(lake, project, None, None)?;
        mark(false).map(|()| Run { scan, sources, release: Some(release) })
    }
}
