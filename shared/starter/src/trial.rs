//! A scratch lake that holds the samples, on which proposals are tried.

use std::path::Path;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use itertools::Itertools;
use landfall_domain::{Batch, Context, Error, Progress, Project, Result, SETTINGS_FILE, State};
use landfall_ingest::{Settle, scan_folder};
use landfall_pipeline::LocalLake;
use landfall_store::Lake;

use crate::samples::Sample;
use crate::{Proposal, columns, keys, settings};

pub struct Trial<'a> {
    lake: Lake,
    project: Project,
    sources: Vec<Proposal>,
    progress: &'a dyn Progress,
}

/// One source of a trial, to be asked about in SQL.
pub struct Probe<'a> {
    lake: &'a Lake,
    project: &'a Project,
    source: &'a str,
}

impl<'a> Trial<'a> {
    pub fn new(scratch: &Path, samples: &[Sample], progress: &'a dyn Progress) -> Result<Self> {
        let landing = scratch.join("landing");
        for sample in samples {
            let link = landing.join(&sample.file);
            std::fs::create_dir_all(link.with_file_name(""))
                .and_then(|()| std::os::unix::fs::symlink(&sample.from, &link))
                .context(link.display())?;
        }
        let blank = |source: &String| Proposal {
            source: source.clone(),
            batches: Vec::new(),
            rows: 0,
            key: None,
            columns: Vec::new(),
        };
        let sources: Vec<Proposal> = samples.iter().map(|sample| &sample.source).unique().map(blank).collect();
        let (lake, project) = (LocalLake::lock(scratch, || ())?.lake, project_of(&sources)?);
        let scan = scan_folder(&lake, &project, &landing, Settle::default())?.take(progress)?;
        let changing = scan.deferred.into_iter().map(|file| (file, "it is still changing".to_owned()));
        match scan.unreadable.into_iter().chain(changing).next() {
            Some((file, cause)) => Err(Error::failed(format!("cannot read the sample {file}: {cause}"))),
            None => Ok(Self { lake, project, sources, progress }),
        }
    }

    pub fn propose(mut self) -> Result<Vec<Proposal>> {
        self.load()?;
        self.progress.start("choosing types", 0);
        for proposal in &mut self.sources {
            let (Some(state), source) = (self.lake.source_state(&proposal.source)?, &proposal.source) else { continue };
            let inferred = state.schema.columns(self.project.source(source)?);
            let probe = Probe { lake: &self.lake, project: &self.project, source };
            proposal.columns = columns::propose(&probe, inferred, proposal)?;
        }
        let before: Vec<u64> = self.sources.iter().map(|proposal| proposal.rows).collect();
        self.load()?;
        let mut has_lost_rows = false;
        for (proposal, _) in self.sources.iter_mut().zip(before).filter(|(proposal, before)| proposal.rows < *before) {
            proposal.columns.iter_mut().for_each(columns::Column::leave_inferred);
            has_lost_rows = true;
        }
        if has_lost_rows {
            self.load()?;
        }
        self.progress.start("checking keys", 0);
        for proposal in &mut self.sources {
            let probe = Probe { lake: &self.lake, project: &self.project, source: &proposal.source };
            proposal.key = keys::propose(&probe, proposal)?;
        }
        Ok(self.sources)
    }

    /// Loads the samples under the settings as they would now be written.
    fn load(&mut self) -> Result<()> {
        self.project = project_of(&self.sources)?;
        self.lake.adopt(&mut self.project)?;
        let loaded = landfall_pipeline::load(&self.lake, &self.project, &[], self.progress);
        for (proposal, loaded) in self.sources.iter_mut().zip(loaded) {
            loaded.failure.map_or(Ok(()), Err)?;
            let batches = self.lake.all_batches(&proposal.source)?.into_iter().map(|batch| batch.value);
            proposal.batches = batches.sorted_by_key(|batch| batch.receipt.arrival()).collect();
            let is_loaded = |batch: &&Batch| batch.state() == State::Integrated;
            proposal.rows = proposal.batches.iter().filter(is_loaded).map(|batch| batch.counts().staged).sum();
        }
        Ok(())
    }
}

fn project_of(sources: &[Proposal]) -> Result<Project> {
    Project::new([(SETTINGS_FILE.to_owned(), settings::render(sources))].into())
}

impl Probe<'_> {
    /// Works out `counts`, which are SQL aggregates, over the source's rows.
    pub fn counts(&self, counts: impl IntoIterator<Item = String>) -> Result<Vec<u64>> {
        let counts = counts.into_iter().enumerate().map(|(place, count)| format!("{count} AS c{place}")).join(", ");
        if counts.is_empty() { Ok(Vec::new()) } else { self.ask(&format!("SELECT {counts} FROM {}", self.table())) }
    }

    /// How many different combinations of values these columns hold.
    pub fn distinct<'a>(&self, columns: impl IntoIterator<Item = &'a str>) -> Result<u64> {
        let columns = columns.into_iter().map(landfall_sql::quoted).join(", ");
        Ok(self.ask(&format!("SELECT count(*) FROM (SELECT DISTINCT {columns} FROM {})", self.table()))?.iter().sum())
    }

    fn table(&self) -> String {
        format!("integration.{}", landfall_sql::quoted(self.source))
    }

    fn ask(&self, sql: &str) -> Result<Vec<u64>> {
        let mut counts = Vec::new();
        for batch in landfall_present::query(self.lake, self.project, sql)? {
            let batch = batch?;
            let columns = batch.columns().iter().filter_map(|column| column.as_primitive_opt::<Int64Type>());
            counts.extend(columns.flatten().map(|count| count.unwrap_or(0) as u64));
        }
        Ok(counts)
    }
}
