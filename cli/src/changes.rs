//! Tells `watch` when a project's folder has changed and come to rest, or when to stop.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use landfall_domain::{Context, Result, is_passed_over};
use landfall_ingest::Settle;
use landfall_store::PROJECT_PATHS;
use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};

use crate::terminal::say;

/// How often to look without an event, since network folders send none.
const RESCAN: Duration = Duration::from_secs(5);
/// How long a file must be still while its writer has it open. Only Linux reports a close.
const STALL: Duration = Duration::from_secs(if cfg!(target_os = "linux") { 3 } else { 0 });
/// Lets a file's stillness pass the limit before the scan measures it.
const MARGIN: Duration = Duration::from_millis(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wake {
    Changed,
    /// No event has come for a while.
    Idle,
    Stop,
}

enum Signal {
    Files(Event),
    Interrupt,
}

pub struct Changes {
    root: PathBuf,
    watcher: RecommendedWatcher,
    signals: Receiver<Signal>,
    settle: Duration,
    /// Landing files that have been written and not closed, with the time of the last write.
    open: HashMap<PathBuf, Instant>,
}

impl Changes {
    /// Also takes over Ctrl-C: the first lets a run finish, and the second ends it, which is as safe as any crash.
    pub fn watch(root: &Path, settle: Duration) -> Result<Self> {
        let root = root.canonicalize().context(root.display())?;
        let ((sender, signals), top) = (channel(), root.clone());
        let (interrupts, mut is_first) = (sender.clone(), true);
        ctrlc::set_handler(move || {
            if !std::mem::take(&mut is_first) {
                std::process::exit(130);
            }
            _ = interrupts.send(Signal::Interrupt);
        })
        .context("cannot handle Ctrl-C")?;
        let forward = move |event: notify::Result<Event>| match event {
            Ok(event) if matters(&event, &top) => _ = sender.send(Signal::Files(event)),
            Ok(_) => {}
            Err(error) => say(format_args!("warning: {error}. Changes may take a few seconds to be seen")),
        };
        let mut watcher = notify::recommended_watcher(forward).context("cannot watch for changes")?;
        watcher.watch(&root, RecursiveMode::NonRecursive).context("cannot watch for changes")?;
        let mut changes = Self { root, watcher, signals, settle, open: HashMap::new() };
        watched_names().try_for_each(|name| changes.watch_folder(&changes.root.join(name))).map(|()| changes)
    }

    /// How long a file must have been still to be taken now.
    pub fn settle(&mut self) -> Settle {
        self.open.retain(|_, written| written.elapsed() < STALL);
        Settle(if self.open.is_empty() { self.settle } else { self.settle.max(STALL) })
    }

    /// Waits until changes have come to rest. A file that keeps changing does not keep the others waiting.
    pub fn wait(&mut self, has_deferred: bool) -> Result<Wake> {
        let (rest, started) = (self.settle + MARGIN, Instant::now());
        // The first change and the latest.
        let mut changed = has_deferred.then_some((started, started));
        loop {
            let due = changed.map_or(started + RESCAN, |(first, latest)| (latest + rest).min(first + 2 * rest));
            match self.signals.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(Signal::Interrupt) => return Ok(Wake::Stop),
                Ok(Signal::Files(event)) => {
                    self.note(event)?;
                    changed = Some((changed.map_or_else(Instant::now, |(first, _)| first), Instant::now()));
                }
                Err(_) => return Ok(if changed.is_some() { Wake::Changed } else { Wake::Idle }),
            }
        }
    }

    fn note(&mut self, event: Event) -> Result<()> {
        for path in event.paths {
            if path.parent() == Some(&self.root) {
                self.watch_folder(&path)?;
            } else if !matches!(event.kind, EventKind::Modify(ModifyKind::Data(_))) {
                self.open.remove(&path);
            } else if path.starts_with(self.root.join("landing")) {
                self.open.insert(path, Instant::now());
            }
        }
        Ok(())
    }

    /// The lake is not watched: it is large, and every run changes it.
    fn watch_folder(&mut self, path: &Path) -> Result<()> {
        match path.is_dir().then(|| self.watcher.watch(path, RecursiveMode::Recursive)) {
            Some(Err(error)) if path.is_dir() => Err(error).context(format_args!("cannot watch {}", path.display())),
            _ => Ok(()),
        }
    }
}

fn watched_names() -> impl Iterator<Item = &'static str> {
    PROJECT_PATHS.into_iter().chain(["landing"])
}

fn matters(event: &Event, root: &Path) -> bool {
    let is_watched = |path: &PathBuf| {
        let path = path.strip_prefix(root).unwrap_or(path);
        watched_names().any(|name| path.starts_with(name)) && !is_passed_over(&path.to_string_lossy())
    };
    let is_write = !event.kind.is_access() || event.kind == EventKind::Access(AccessKind::Close(AccessMode::Write));
    event.need_rescan() || (is_write && event.paths.iter().any(is_watched))
}
