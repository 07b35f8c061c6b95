//! Decides what Glue lists: the last release's models, and the sources' tables that have no deletion vectors.

use landfall_aws::{Catalog, Listing};
use landfall_domain::{Project, Result};
use landfall_store::{Lake, paths};
use landfall_table::{Snapshot, Table, hive_columns};
use rayon::prelude::*;

/// The schema that holds the pinned inputs and the result of a model on Athena.
pub const ATHENA: &str = "athena";

/// Only a sweep looks for sources that should no longer be listed, since only a deployment changes that.
pub fn register(lake: &Lake, project: &Project, catalog: &Catalog, sweeping: bool) -> Result<()> {
    let models = landfall_present::last_release(lake)?.map(|release| release.models).unwrap_or_default();
    let listing = |name: &str, table: &Table, snapshot: Snapshot| Listing {
        name: name.to_owned(),
        location: table.location(),
        columns: hive_columns(&snapshot.schema),
    };
    let list_models = |schema: &str| {
        let tables = models.par_iter().filter(|(_, model)| model.schema == schema).map(|(name, model)| {
            let table = Table::new(&lake.tables, paths::model(schema, name));
            Ok(listing(name, &table, table.at(model.table.version)?))
        });
        catalog.mirror(schema, &tables.collect::<Result<Vec<_>>>()?)
    };
    let list_sources = |(schema, folder): (&str, fn(&str) -> String)| {
        let mut tables = Vec::new();
        for source in project.settings.sources.values().filter(|source| !source.deletion_vectors) {
            let table = Table::new(&lake.tables, folder(&source.name));
            tables
                .extend(table.latest()?.filter(Snapshot::is_plain).map(|latest| listing(&source.name, &table, latest)));
        }
        if tables.is_empty() && !sweeping { Ok(()) } else { catalog.mirror(schema, &tables) }
    };
    ["staging", "intermediate", "marts"].into_par_iter().try_for_each(list_models)?;
    [("integration", paths::integration as _), ("history", paths::history as _)].into_iter().try_for_each(list_sources)
}
