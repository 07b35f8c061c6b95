//! Delta tables as entries in the Glue catalog, where Athena finds them. Each schema has a database.

use std::collections::HashMap;

use aws_sdk_glue::Client;
use aws_sdk_glue::error::ProvideErrorMetadata;
use aws_sdk_glue::types::builders::{StorageDescriptorBuilder, TableInputBuilder};
use aws_sdk_glue::types::{Column, SerDeInfo, StorageDescriptor, Table, TableInput};
use itertools::Itertools;
use landfall_domain::release::ParquetTable;
use landfall_domain::{Context, Digest, Result};

use crate::Aws;
use crate::client::failure;

/// The table parameter that marks an entry as landfall's, and tells whether it is up to date.
const FINGERPRINT: &str = "landfall.fingerprint";

pub struct Catalog {
    aws: Aws,
    client: Client,
    prefix: String,
}

/// A Delta table, as the catalog should show it.
pub struct Listing {
    pub name: String,
    pub location: String,
    /// Names and Hive types.
    pub columns: Vec<(String, String)>,
}

impl Catalog {
    pub fn new(aws: &Aws, prefix: &str) -> Self {
        Self { aws: aws.clone(), client: Client::new(&aws.config), prefix: prefix.to_owned() }
    }

    pub fn database(&self, schema: &str) -> String {
        format!("{}_{schema}", self.prefix)
    }

    /// Makes `tables` the schema's entries. Entries that other programs made are left alone.
    pub fn mirror(&self, schema: &str, tables: &[Listing]) -> Result<()> {
        let ours = |table: Table| Some((table.name, table.parameters?.remove(FINGERPRINT)?));
        let mut found: HashMap<String, String> = self.entries(schema)?.into_iter().filter_map(ours).collect();
        for table in tables {
            let entry = delta(table)?;
            let known = found.remove(&entry.name);
            if known.as_ref() != entry.parameters().and_then(|parameters| parameters.get(FINGERPRINT)) {
                self.put(schema, entry, known.is_some())?;
            }
        }
        found.keys().try_for_each(|name| self.remove(schema, name))
    }

    /// Adds a folder of Parquet files, unless the name is taken.
    pub fn add_parquet(&self, schema: &str, table: &ParquetTable) -> Result<()> {
        let ParquetTable { name, location, columns } = table;
        let storage = StorageDescriptor::builder()
            .input_format("org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat")
            .output_format("org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat")
            .serde_info(
                SerDeInfo::builder()
                    .serialization_library("org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe")
                    .build(),
            );
        self.put(schema, external(name, location, columns, storage)?.build().context(name)?, false)
    }

    /// Removes every entry whose name starts with `prefix`.
    pub fn remove_all(&self, schema: &str, prefix: &str) -> Result<()> {
        let entries = self.entries(schema)?;
        entries
            .iter()
            .filter(|table| table.name.starts_with(prefix))
            .try_for_each(|table| self.remove(schema, &table.name))
    }

    fn entries(&self, schema: &str) -> Result<Vec<Table>> {
        let database = self.database(schema);
        let pages =
            self.aws.wait(self.client.get_tables().database_name(&database).into_paginator().send().try_collect());
        let pages = pages.map_err(|error| failure(format_args!("list the Glue database {database}"), &error))?;
        Ok(pages.into_iter().flat_map(|page| page.table_list).flatten().collect())
    }

    fn put(&self, schema: &str, entry: TableInput, exists: bool) -> Result<()> {
        let database = self.database(schema);
        let doing = format!("register {database}.{} in Glue", entry.name);
        if exists {
            let request = self.client.update_table().database_name(database).table_input(entry).skip_archive(true);
            return self.aws.wait(request.send()).map(drop).map_err(|error| failure(doing, &error));
        }
        match self.aws.wait(self.client.create_table().database_name(database).table_input(entry).send()) {
            Err(error) if error.code() != Some("AlreadyExistsException") => Err(failure(doing, &error)),
            _ => Ok(()),
        }
    }

    fn remove(&self, schema: &str, name: &str) -> Result<()> {
        let database = self.database(schema);
        match self.aws.wait(self.client.delete_table().database_name(&database).name(name).send()) {
            Err(error) if error.code() != Some("EntityNotFoundException") => {
                Err(failure(format_args!("remove {database}.{name} from Glue"), &error))
            }
            _ => Ok(()),
        }
    }
}

fn external(
    name: &str,
    location: &str,
    columns: &[(String, String)],
    storage: StorageDescriptorBuilder,
) -> Result<TableInputBuilder> {
    let columns = columns.iter().map(|(name, kind)| Column::builder().name(name).r#type(kind).build());
    let storage =
        storage.location(location).number_of_buckets(0).set_columns(Some(columns.try_collect().context(name)?));
    let table = TableInput::builder().name(name.to_lowercase()).table_type("EXTERNAL_TABLE");
    Ok(table.parameters("EXTERNAL", "TRUE").storage_descriptor(storage.build()))
}

fn delta(table: &Listing) -> Result<TableInput> {
    let Listing { name, location, columns } = table;
    let fingerprint = Digest::of_parts(columns.iter().flat_map(|(name, kind)| [name, kind]).chain([location]));
    let serde = SerDeInfo::builder().serialization_library("org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe");
    let storage = StorageDescriptor::builder()
        .input_format("org.apache.hadoop.mapred.SequenceFileInputFormat")
        .output_format("org.apache.hadoop.hive.ql.io.HiveSequenceFileOutputFormat")
        .serde_info(serde.parameters("path", location).build());
    external(name, location, columns, storage)?
        .parameters("table_type", "DELTA")
        .parameters("spark.sql.sources.provider", "delta")
        .parameters(FINGERPRINT, fingerprint.short(16))
        .build()
        .context(name)
}
