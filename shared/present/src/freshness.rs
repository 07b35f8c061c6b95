//! Whether each source's files keep coming.

use landfall_domain::release::{Freshness, FreshnessState};
use landfall_domain::settings::Source;
use landfall_domain::{Batch, Project, Result, State, Time, now};
use landfall_store::Lake;

/// Reads every batch. A caller that has them already uses [`freshness_of`].
pub fn freshness(lake: &Lake, project: &Project) -> Result<Vec<Freshness>> {
    let of = |source: &Source| {
        Ok(freshness_of(source, lake.all_batches(&source.name)?.iter().map(|batch| &batch.value), now()))
    };
    project.settings.sources.values().map(of).collect()
}

/// A file that brought nothing, because it was rejected, retracted or a repeat, does not make a source fresh.
pub fn freshness_of<'a>(source: &Source, batches: impl IntoIterator<Item = &'a Batch>, at: Time) -> Freshness {
    let counted = batches
        .into_iter()
        .filter(|batch| !matches!(batch.state(), State::Rejected | State::Retracted | State::Duplicate));
    let newest_arrival = counted.map(|batch| batch.receipt.arrived_at).max();
    let state = match newest_arrival.map(|newest| (at - newest).to_std().unwrap_or_default()) {
        Some(age) if source.error_after.is_some_and(|limit| age > limit) => FreshnessState::Error,
        Some(age) if source.warn_after.is_some_and(|limit| age > limit) => FreshnessState::Warn,
        Some(_) if source.warn_after.or(source.error_after).is_some() => FreshnessState::Fresh,
        _ => FreshnessState::Unchecked,
    };
    Freshness { source: source.name.clone(), newest_arrival, state }
}

#[cfg(test)]
mod tests {
    use landfall_domain::settings::Settings;
    use landfall_domain::{BatchId, Digest, Receipt};

    use super::*;

    #[test]
    fn a_source_ages_from_its_newest_file() {
        let settings = Settings::parse("sources: {t: {freshness: {warn_after: 2h, error_after: 5h}}}").unwrap();
        let hour = |hours: i64| Time::from_timestamp(hours * 3600, 0).unwrap();
        let batches = [1, 0].map(|hours| {
            let (batch_id, name) = (BatchId::new("t", "a", "v", 0), String::new);
            let (arrived_at, sha256) = (hour(hours), Digest::of(""));
            let receipt = Receipt {
                batch_id,
                source: name(),
                file: name(),
                version: name(),
                arrived_at,
                sha256,
                bytes: 0,
                raw: name(),
            };
            serde_json::from_value::<Batch>(serde_json::json!({"receipt": receipt, "change": ""})).unwrap()
        });
        let at = |hours| freshness_of(&settings.sources["t"], &batches, hour(hours)).state;
        assert_eq!([3, 4, 7].map(at), [FreshnessState::Fresh, FreshnessState::Warn, FreshnessState::Error]);
        assert_eq!(freshness_of(&settings.sources["t"], [], hour(9)).state, FreshnessState::Unchecked);
    }
}
