//! Runs the store and ledger contracts against an empty bucket and an empty table: `contract BUCKET TABLE`.

use landfall_domain::{Digest, Error, Result};
use landfall_store::{Expect, Write, contract};

fn main() -> Result<()> {
    let [_, bucket, table] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err(Error::settings("usage: contract BUCKET TABLE"));
    };
    let lake = landfall_aws::Aws::connect()?.lake(bucket, bucket, table);
    contract::check_store(&*lake.tables)?;
    contract::check_ledger(&*lake.ledger)?;
    // A record that passes DynamoDB's 400 KB even when compressed.
    let long: Vec<Digest> = (0..20_000_u32).map(|n| Digest::of(n.to_le_bytes())).collect();
    assert!(lake.write(vec![Write::json("long", "a", Expect::Absent, &long)?])?);
    assert!(lake.record::<Vec<Digest>>("long", "a")?.is_some_and(|record| record.value == long));
    Ok(())
}
