//! Says what a local run would load and build, and writes nothing.

use std::path::Path;

use landfall_domain::release::{PresentOutcome, PresentRequest};
use landfall_domain::{Project, Result};
use landfall_ingest::{Survey, survey_folder};
use landfall_present::{Models, present};
use landfall_store::{Lake, Scan};

#[derive(Debug)]
pub struct Preview {
    pub landing: Survey,
    /// Sources whose settings have changed, so that their raw files would be read again.
    pub restaged: Vec<String>,
    /// Sources with batches that an earlier run left unfinished.
    pub unfinished: Vec<String>,
    pub release: PresentOutcome,
}

pub fn preview(root: &Path, project: &Project, models: &Models, select: Vec<String>) -> Result<Preview> {
    let lake = Lake::local(&root.join("lake"))?;
    let landing = survey_folder(&lake, project, &root.join("landing"))?;
    let (mut restaged, mut unfinished, mut loading) = (Vec::new(), Vec::new(), Vec::new());
    for (name, source) in &project.settings.sources {
        let has_batches = !lake.scan_batches(name, Scan { limit: Some(1), ..Scan::default() })?.is_empty();
        if has_batches && lake.source_state(name)?.is_some_and(|state| state.fingerprint != source.fingerprint) {
            restaged.push(name.clone());
        } else if !lake.pending_page(name, None, 1)?.is_empty() {
            unfinished.push(name.clone());
        } else if !landing.new.iter().any(|new| new.source == *name) {
            continue;
        }
        loading.push(name.clone());
    }
    let request = PresentRequest { select, dry_run: true, loading, ..PresentRequest::default() };
    Ok(Preview { landing, restaged, unfinished, release: present(&lake, project, models, &request, &())? })
}
