"""ministack, with Athena's two query calls answered by the Trino at TRINO_URL. Run it as a module."""

import json
import os
import threading
import urllib.request

from ministack import app
from ministack.services import athena, glue

statuses = {}


def trino(url, sql):
    """The rows of one statement. Like Athena's, names are in the Glue catalog unless they say otherwise."""
    headers = {"X-Trino-User": "test", "X-Trino-Catalog": "awsdatacatalog", "X-Trino-Time-Zone": "UTC"}
    request, rows = urllib.request.Request(f"{url}/v1/statement", sql.encode(), headers), []
    while request:
        with urllib.request.urlopen(request) as response:
            reply = json.load(response)
        if "error" in reply:
            raise RuntimeError(f"{reply['error']['errorName']}: {reply['error']['message']}")
        rows += reply.get("data", [])
        request = reply.get("nextUri")
    return rows


def run(token, sql):
    try:
        trino(os.environ["TRINO_URL"], sql)
        statuses[token] = {"State": "SUCCEEDED"}
    except RuntimeError as error:
        statuses[token] = {"State": "FAILED", "StateChangeReason": str(error)}


async def handle_request(method, path, headers, body, query_params, others=athena.handle_request):
    action, call = headers["x-amz-target"].rpartition(".")[2], json.loads(body)
    if action == "StartQueryExecution":
        token = call["ClientRequestToken"]
        assert 32 <= len(token) <= 128, "Athena's limits on a token"
        if token not in statuses:
            statuses[token] = {"State": "RUNNING"}
            threading.Thread(target=run, args=(token, call["QueryString"])).start()
        reply = {"QueryExecutionId": token}
    elif action == "GetQueryExecution":
        reply = {"QueryExecution": {"Status": statuses[call["QueryExecutionId"]]}}
    else:
        return await others(method, path, headers, body, query_params)
    return 200, {"Content-Type": "application/x-amz-json-1.1"}, json.dumps(reply).encode()


async def with_glue_defaults(method, path, headers, body, query_params, emulated=glue.handle_request):
    """Glue gives a table zero buckets unless told otherwise. Trino counts on that, and ministack does not do it."""
    call = json.loads(body)
    call.get("TableInput", {}).get("StorageDescriptor", {}).setdefault("NumberOfBuckets", 0)
    return await emulated(method, path, headers, json.dumps(call).encode(), query_params)


if __name__ == "__main__":
    athena.handle_request, glue.handle_request = handle_request, with_glue_defaults
    app.main()
