//! The ledger in a DynamoDB table. Every read is consistent, and a unit of several writes is one transaction.
//!
//! A long body is compressed, and one that would still pass DynamoDB's 400 KB goes to the tables bucket.

use std::collections::HashMap;
use std::sync::Arc;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::ProvideErrorMetadata;
use aws_sdk_dynamodb::operation::transact_write_items::TransactWriteItemsError;
use aws_sdk_dynamodb::primitives::Blob;
use aws_sdk_dynamodb::types::AttributeValue::{self, B, N, S};
use aws_sdk_dynamodb::types::{Delete, KeysAndAttributes, Put, TransactWriteItem};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use landfall_domain::{Context, Digest, Error, Result};
use landfall_store::{Expect, Item, Ledger, Scan, Store, Write, unique};

use crate::Aws;
use crate::client::{ATTEMPTS, back_off, failure};

type Attributes = HashMap<String, AttributeValue>;

const PARTITION: &str = "pk";
const KEY: &str = "sk";
const VERSION: &str = "v";
/// Names the write that made an item, so that the SDK's repeat of it after a lost reply is not refused.
const WRITER: &str = "w";
const BODY: &str = "body";
const PACKED: &str = "zstd";
const SPILLED: &str = "s3";

const PACK_ABOVE: usize = 4_000;
const SPILL_ABOVE: usize = 300_000;
const KEYS_PER_GET: usize = 100;
const IN_FLIGHT: usize = 24;

pub struct DynamoLedger {
    aws: Aws,
    client: Client,
    table: String,
    spill: Arc<dyn Store>,
}

/// A write in DynamoDB's terms.
struct Change {
    /// The whole item, or only its key for a delete.
    item: Attributes,
    delete: bool,
    condition: Option<String>,
    values: Option<Attributes>,
}

fn key(partition: &str, key: &str) -> Attributes {
    [(PARTITION.into(), S(partition.into())), (KEY.into(), S(key.into()))].into()
}

impl DynamoLedger {
    pub fn new(aws: &Aws, table: &str, spill: Arc<dyn Store>) -> Self {
        Self { aws: aws.clone(), client: Client::new(&aws.config), table: table.to_owned(), spill }
    }

    fn encode_body(&self, body: &str) -> Result<(String, AttributeValue)> {
        if body.len() <= PACK_ABOVE {
            return Ok((BODY.into(), S(body.into())));
        }
        let packed = zstd::encode_all(body.as_bytes(), 3).context("compressing a ledger record")?;
        if packed.len() <= SPILL_ABOVE {
            return Ok((PACKED.into(), B(Blob::new(packed))));
        }
        let path = format!("ledger/{}.json.zst", Digest::of(&packed));
        self.spill.commit(&path, packed.into())?;
        Ok((SPILLED.into(), S(path)))
    }

    fn decode(&self, mut item: Attributes) -> Result<Item> {
        let damaged =
            || Error::failed(format!("the DynamoDB table {} holds an item that is not landfall's", self.table));
        let unpack =
            |packed: &[u8]| String::from_utf8(zstd::decode_all(packed).map_err(|_| damaged())?).map_err(|_| damaged());
        let body = match (item.remove(BODY), item.remove(PACKED), item.remove(SPILLED)) {
            (Some(S(body)), ..) => body,
            (_, Some(B(packed)), _) => unpack(packed.as_ref())?,
            (.., Some(S(path))) => unpack(&self.spill.get(&path)?.ok_or_else(damaged)?)?,
            _ => return Err(damaged()),
        };
        let (Some(S(key)), Some(N(version))) = (item.remove(KEY), item.remove(VERSION)) else { return Err(damaged()) };
        Ok(Item { key, version: version.parse().map_err(|_| damaged())?, body })
    }

    fn encode(&self, write: &Write) -> Result<Change> {
        let (mut item, writer) = (key(&write.partition, &write.key), S(unique()));
        if let Some(body) = &write.body {
            let version = N(write.expect.next_version().to_string());
            item.extend([self.encode_body(body)?, (VERSION.into(), version), (WRITER.into(), writer.clone())]);
        }
        let mut values = Attributes::from([(":writer".into(), writer)]);
        let expected = match write.expect {
            Expect::Anything => None,
            Expect::Absent => Some(format!("attribute_not_exists({KEY})")),
            Expect::Version(version) => {
                values.insert(":version".into(), N(version.to_string()));
                Some(format!("{VERSION} = :version"))
            }
        };
        let condition = expected.map(|expected| format!("{expected} OR {WRITER} = :writer"));
        Ok(Change { item, delete: write.body.is_none(), values: condition.is_some().then_some(values), condition })
    }

    async fn get_some(&self, mut keys: Vec<Attributes>) -> Result<Vec<Attributes>> {
        let (mut items, mut attempt) = (Vec::new(), 0);
        loop {
            let wanted = KeysAndAttributes::builder().set_keys(Some(keys)).consistent_read(true).build();
            let request =
                self.client.batch_get_item().request_items(&self.table, wanted.context("reading the ledger")?);
            let reply = request.send().await.map_err(|error| failure("read the ledger", &error))?;
            let before = items.len();
            items.extend(reply.responses.into_iter().flatten().flat_map(|(_, found)| found));
            keys = reply.unprocessed_keys.into_iter().flatten().flat_map(|(_, left)| left.keys).collect();
            attempt = if items.len() > before { 1 } else { attempt + 1 };
            match (keys.is_empty(), attempt) {
                (true, _) => return Ok(items),
                (_, ATTEMPTS) => return Err(Error::transient("cannot read the ledger: DynamoDB is throttling it")),
                _ => back_off(attempt).await,
            }
        }
    }

    async fn apply(&self, unit: &[Change]) -> Result<bool> {
        for attempt in 0..ATTEMPTS {
            let applied = match unit {
                [] => Some(true),
                [change] => self.apply_one(change).await?,
                _ => self.transact(unit).await?,
            };
            match applied {
                Some(applied) => return Ok(applied),
                None => back_off(attempt).await,
            }
        }
        Err(Error::transient("cannot write the ledger: other writes kept conflicting"))
    }

    /// Half the price of a transaction. `None` after a conflict with one.
    async fn apply_one(&self, change: &Change) -> Result<Option<bool>> {
        let (item, condition, values) = (Some(change.item.clone()), change.condition.clone(), change.values.clone());
        let refusal = |code: Option<&str>, error: Error| match code {
            Some("ConditionalCheckFailedException") => Ok(Some(false)),
            Some("TransactionConflictException") => Ok(None),
            _ => Err(error),
        };
        let refused = if change.delete {
            let request = self.client.delete_item().table_name(&self.table).set_key(item);
            let reply =
                request.set_condition_expression(condition).set_expression_attribute_values(values).send().await;
            reply.err().map(|error| refusal(error.code(), failure("write the ledger", &error)))
        } else {
            let request = self.client.put_item().table_name(&self.table).set_item(item);
            let reply =
                request.set_condition_expression(condition).set_expression_attribute_values(values).send().await;
            reply.err().map(|error| refusal(error.code(), failure("write the ledger", &error)))
        };
        refused.unwrap_or(Ok(Some(true)))
    }

    /// `None` after a conflict or a throttle, neither of which the SDK retries in a transaction.
    async fn transact(&self, unit: &[Change]) -> Result<Option<bool>> {
        let action = |change: &Change| {
            let (item, condition, values) =
                (Some(change.item.clone()), change.condition.clone(), change.values.clone());
            let action = TransactWriteItem::builder();
            if change.delete {
                let delete =
                    Delete::builder().table_name(&self.table).set_key(item).set_condition_expression(condition);
                delete.set_expression_attribute_values(values).build().map(|delete| action.delete(delete).build())
            } else {
                let put = Put::builder().table_name(&self.table).set_item(item).set_condition_expression(condition);
                put.set_expression_attribute_values(values).build().map(|put| action.put(put).build())
            }
        };
        let actions = unit.iter().map(action).collect::<Result<_, _>>().context("writing the ledger")?;
        let Err(error) = self.client.transact_write_items().set_transact_items(Some(actions)).send().await else {
            return Ok(Some(true));
        };
        if let Some(TransactWriteItemsError::TransactionCanceledException(cancelled)) = error.as_service_error() {
            let because =
                |code: &str| cancelled.cancellation_reasons().iter().any(|reason| reason.code() == Some(code));
            if because("ConditionalCheckFailed") {
                return Ok(Some(false));
            }
            if ["TransactionConflict", "ThrottlingError", "ProvisionedThroughputExceeded"].into_iter().any(because) {
                return Ok(None);
            }
        }
        Err(failure("write the ledger", &error))
    }
}

impl Ledger for DynamoLedger {
    fn get(&self, partition: &str, keys: &[&str]) -> Result<Vec<Option<Item>>> {
        // DynamoDB refuses a request that names a key twice.
        let distinct: Vec<_> = keys.iter().unique().map(|name| key(partition, name)).collect();
        let reads = stream::iter(distinct.chunks(KEYS_PER_GET)).map(|keys| self.get_some(keys.to_vec()));
        let found = self.aws.wait(reads.buffer_unordered(IN_FLIGHT).try_concat())?;
        let found = found.into_iter().map(|item| self.decode(item).map(|item| (item.key.clone(), item)));
        let found: HashMap<String, Item> = found.try_collect()?;
        Ok(keys.iter().map(|key| found.get(*key).cloned()).collect())
    }

    fn scan(&self, partition: &str, scan: Scan<'_>) -> Result<Vec<Item>> {
        let query =
            self.client.query().table_name(&self.table).consistent_read(true).scan_index_forward(!scan.descending);
        let query = query.expression_attribute_values(":partition", S(partition.into()));
        let query = match scan.prefix {
            "" => query.key_condition_expression(format!("{PARTITION} = :partition")),
            prefix => query
                .key_condition_expression(format!("{PARTITION} = :partition AND begins_with({KEY}, :prefix)"))
                .expression_attribute_values(":prefix", S(prefix.into())),
        };
        let (mut items, mut after) = (Vec::new(), scan.after.map(|after| key(partition, after)));
        while scan.limit != Some(items.len()) {
            let left = scan.limit.and_then(|limit| i32::try_from(limit - items.len()).ok());
            let page = self.aws.wait(query.clone().set_exclusive_start_key(after).set_limit(left).send());
            let page = page.map_err(|error| failure("read the ledger", &error))?;
            for item in page.items.into_iter().flatten() {
                items.push(self.decode(item)?);
            }
            after = page.last_evaluated_key;
            if after.is_none() {
                break;
            }
        }
        Ok(items)
    }

    fn write(&self, units: &[Vec<Write>]) -> Result<Vec<bool>> {
        let encode = |unit: &Vec<Write>| unit.iter().map(|write| self.encode(write)).collect::<Result<Vec<_>>>();
        let units = units.iter().map(encode).collect::<Result<Vec<_>>>()?;
        self.aws.wait(stream::iter(&units).map(|unit| self.apply(unit)).buffered(IN_FLIGHT).try_collect())
    }
}
