"""S3 and DynamoDB keep the contracts that folders and SQLite keep."""

import subprocess

from stacks import BIN


def test_the_store_and_the_ledger_keep_their_contracts(aws):
    env = aws.create_lake("contract")
    subprocess.run([BIN / "examples/contract", "contract-tables", "contract-ledger"], env=env, check=True)
    assert "Uploads" not in aws.client("s3").list_multipart_uploads(Bucket="contract-tables")
