//! The present step: pin, build, test, publish. Several may run at once, and any may stop at any call.

use std::collections::{BTreeMap, BTreeSet};

use landfall_domain::release::{Built, Hold, InputVersion, Inputs, PresentOutcome, PresentRequest, Release};
use landfall_domain::{Error, Progress, Project, Result, Time, now};
use landfall_sql::{ClockUse, DATAFUSION_VERSION, Engine, Limits};
use landfall_store::{Lake, paths};

use crate::athena::Attempt;
use crate::build::{Build, Done, Stop};
use crate::catalog::Catalog;
use crate::checks::{Checked, check};
use crate::publish::{Base, folder_of, until_won};
use crate::{Input, Models, last_release, releases};

pub(crate) const MEMORY_VARIABLE: &str = "LANDFALL_MODEL_MEMORY_MB";
const DEFAULT_MEMORY_MB: u64 = 512;

pub(crate) fn limits(memory_mb: Option<u64>, deadline: Option<Time>) -> Result<Limits> {
    let set = std::env::var(MEMORY_VARIABLE).ok().map(|text| text.parse::<u32>().map(u64::from)).transpose();
    let set = set.map_err(|_| Error::settings(format!("{MEMORY_VARIABLE} must be a whole number of megabytes")))?;
    Ok(Limits { memory_bytes: (memory_mb.or(set).unwrap_or(DEFAULT_MEMORY_MB) << 20) as usize, deadline })
}

pub(crate) fn engine_versions() -> String {
    format!("landfall {}, DataFusion {DATAFUSION_VERSION}", env!("CARGO_PKG_VERSION"))
}

/// Brings the published models up to date with every input's newest version.
pub fn present(
    lake: &Lake,
    project: &Project,
    models: &Models,
    request: &PresentRequest,
    progress: &dyn Progress,
) -> Result<PresentOutcome> {
    let step = Step { lake, project, models, request, progress, selected: models.select(&request.select)? };
    let outcome = until_won(|| step.attempt())?;
    if let Some(resume) = request.resume.as_ref().filter(|_| !matches!(outcome, PresentOutcome::Athena(_))) {
        Attempt::end(lake, &resume.attempt)?;
    }
    Ok(outcome)
}

struct Step<'a> {
    lake: &'a Lake,
    project: &'a Project,
    models: &'a Models,
    request: &'a PresentRequest,
    progress: &'a dyn Progress,
    selected: BTreeSet<&'a str>,
}

impl Step<'_> {
    /// `None` means that a race was lost.
    fn attempt(&self) -> Result<Option<PresentOutcome>> {
        let Self { lake, project, models, request, progress, .. } = *self;
        let last = last_release(lake)?;
        if models.all_sql().next().is_none() && last.as_ref().is_none_or(|last| last.models.is_empty()) {
            return self.unchanged(None);
        }
        let wanted =
            models.models.iter().filter(|model| !model.ephemeral).map(|model| paths::model(model.schema, &model.name));
        let published = last.iter().flat_map(|last| &last.models).map(|(name, model)| folder_of(name, model));
        let folders: BTreeSet<String> = wanted.chain(published).collect();
        let base = Base::read(lake, last, folders)?;
        if !request.dry_run && base.outdates(lake, project)? {
            return Ok(Some(PresentOutcome::Outdated));
        }
        let athena = Attempt::resume(lake, request.resume.as_ref())?;
        let (earlier, clock) =
            athena.pins(&base, project.hash).unwrap_or_else(|| (Inputs::new(), request.clock.unwrap_or_else(now)));
        let mut catalog = Catalog::new(lake, project, earlier);
        let inputs = self.pin(&mut catalog)?;
        match base.last.as_ref().filter(|_| !request.rebuild) {
            Some(last) if self.holds(last, &inputs) => {
                if base.shows(last) || request.dry_run {
                    return self.unchanged(Some(last));
                }
                return Ok(base
                    .republish(lake, project, last)?
                    .map(|release| published_outcome(release, Vec::new(), Vec::new())));
            }
            Some(last) if self.is_current(last, &inputs, clock) && base.shows(last) => {
                return self.unchanged(Some(last));
            }
            _ => {}
        }
        let engine = Engine::new(clock, limits(request.memory_mb, request.deadline)?).map_err(Error::failed)?;
        let done = Done::default();
        let mut build =
            Build { lake, request, project, base: &base, progress, catalog, inputs, clock, engine, athena, done };
        let built = build.models(&models.models, &self.selected);
        if request.dry_run && built.is_ok() {
            let Done { built, waiting, .. } = build.done;
            return Ok(Some(PresentOutcome::Planned {
                build: built.into_iter().map(|built| built.model).collect(),
                waiting,
            }));
        }
        match built.and_then(|()| check(&mut build, models, self.is_partial().then_some(&self.selected))) {
            Ok(checked) => self.publish(build, checked),
            Err(Stop::Error(error)) => Err(error),
            Err(Stop::Athena(query)) => Ok(Some(PresentOutcome::Athena(query))),
            Err(Stop::Failed(failures)) => {
                let hold = Hold { at: now(), after: base.last_id(), failures };
                releases::record_hold(lake, &hold)?;
                lake.tables.delete(&build.done.written)?;
                Ok(Some(PresentOutcome::HeldBack(hold)))
            }
        }
    }

    fn is_partial(&self) -> bool {
        self.selected.len() < self.models.models.len()
    }

    fn pin(&self, catalog: &mut Catalog<'_>) -> Result<Inputs> {
        let inputs: BTreeSet<&Input> =
            self.models.all_sql().flat_map(|sql| &sql.inputs).filter(|input| input.model().is_none()).collect();
        let loading =
            |input: &Input| self.request.loading.iter().any(|source| input.source().is_none_or(|own| own == source));
        let version = |input: &Input| {
            Ok((
                input.to_string(),
                if loading(input) { InputVersion::Hash("loading".into()) } else { catalog.version(input)? },
            ))
        };
        inputs.into_iter().map(version).collect()
    }

    /// Whether the last release is a rollback that no change has ended.
    fn holds(&self, last: &Release, inputs: &Inputs) -> bool {
        last.rollback.as_ref().is_some_and(|rollback| {
            let same = |(name, version)| rollback.inputs.get::<String>(name).is_none_or(|held| held == version);
            rollback.project == self.project.hash && inputs.iter().all(same)
        })
    }

    fn is_current(&self, last: &Release, inputs: &Inputs, clock: Time) -> bool {
        let same_day = last.clock.date_naive() == clock.date_naive()
            || self.models.all_sql().all(|sql| sql.clock == ClockUse::None);
        let same = last.project == self.project.hash
            && last.inputs == *inputs
            && last.environment.starts_with(&engine_versions());
        same && same_day && !last.partial && last.rollback.is_none()
    }

    fn unchanged(&self, last: Option<&Release>) -> Result<Option<PresentOutcome>> {
        let waiting = last.map(|last| last.waiting.clone()).unwrap_or_default();
        if self.request.dry_run {
            return Ok(Some(PresentOutcome::Planned { build: Vec::new(), waiting }));
        }
        releases::clear_hold(self.lake)?;
        Ok(Some(PresentOutcome::Unchanged { waiting }))
    }

    fn publish(&self, build: Build<'_>, checked: Checked) -> Result<Option<PresentOutcome>> {
        let (base, Done { drafts, waiting, built, .. }) = (build.base, build.done);
        if base.last.is_none() && drafts.is_empty() && checked.tests.is_empty() && checked.controls.is_empty() {
            // Every model waits, so there is nothing to release.
            return releases::clear_hold(self.lake).map(|()| Some(PresentOutcome::Unchanged { waiting }));
        }
        if let Some(last) = base.last.as_ref().filter(|last| self.is_partial() && last.project == self.project.hash)
            && base.shows(last)
            && drafts.values().all(|draft| draft.committed)
            && drafts.keys().eq(last.models.keys())
        {
            return Ok(Some(PresentOutcome::Unchanged { waiting }));
        }
        let release = Release {
            id: 0,
            published_at: build.clock,
            clock: build.clock,
            project: self.project.hash,
            generation: self.project.generation,
            environment: format!("{}, {} {}", engine_versions(), std::env::consts::OS, std::env::consts::ARCH),
            inputs: build.inputs,
            models: BTreeMap::new(),
            built: built.iter().map(|built| built.model.clone()).collect(),
            waiting,
            tests: checked.tests,
            controls: checked.controls,
            partial: self.is_partial(),
            rollback: None,
        };
        let warnings = [self.models.warnings.clone(), checked.warnings].concat();
        Ok(base
            .publish(self.lake, self.project, drafts, release)?
            .map(|release| published_outcome(release, built, warnings)))
    }
}

fn published_outcome(release: Release, built: Vec<Built>, warnings: Vec<String>) -> PresentOutcome {
    PresentOutcome::Published { release: release.id, built, waiting: release.waiting, warnings }
}
