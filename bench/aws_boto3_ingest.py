"""The least that a Python handler must do to match ingest on one small file. The event is the first argument.

It runs without a Lambda runtime client, reads no project and writes no log, all of which favours it.
"""

import hashlib
import json
import os
import sys
import uuid
from urllib.parse import unquote_plus

import boto3

s3, dynamodb, workflow = boto3.client("s3"), boto3.client("dynamodb"), boto3.client("stepfunctions")
raw, table = os.environ["LANDFALL_RAW_BUCKET"], os.environ["LANDFALL_LEDGER_TABLE"]

for record in json.loads(sys.argv[1])["Records"]:
    key, version = unquote_plus(record["s3"]["object"]["key"]), record["s3"]["object"]["versionId"]
    landed = s3.get_object(Bucket=record["s3"]["bucket"]["name"], Key=key, VersionId=version)
    content, batch = landed["Body"].read(), hashlib.sha256(f"{key} {version}".encode()).hexdigest()[:24]
    s3.put_object(Bucket=raw, Key=f"python/{batch}", Body=content, IfNoneMatch="*")
    receipt = json.dumps([key, version, str(landed["LastModified"]), hashlib.sha256(content).hexdigest()])
    s3.put_object(Bucket=raw, Key=f"python/{batch}.json", Body=receipt, IfNoneMatch="*")
    items = [
        {"pk": {"S": f"python/{kind}"}, "sk": {"S": batch}, "body": {"S": receipt}} for kind in ["batch", "pending"]
    ]
    puts = [{"TableName": table, "Item": item, "ConditionExpression": "attribute_not_exists(sk)"} for item in items]
    dynamodb.transact_write_items(TransactItems=[{"Put": put} for put in puts])
    workflow.start_execution(stateMachineArn=os.environ["LANDFALL_STATE_MACHINE"], name=uuid.uuid4().hex, input=receipt)
print("recorded", flush=True)
