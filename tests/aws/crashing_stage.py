"""Stands between Lambda and the real stage function, and dies the first time that it is given the third piece."""

import json
import os
from urllib.request import urlopen

from infra.runtime import Function


def serve(stage, scratch):
    api = f"http://{os.environ.pop('AWS_LAMBDA_RUNTIME_API')}/2018-06-01/runtime/invocation"
    with Function([stage], os.environ, scratch / "stage.log") as real:
        while True:
            with urlopen(f"{api}/next") as invocation:
                request, event = invocation.headers["Lambda-Runtime-Aws-Request-Id"], json.load(invocation)
            if event.get("piece") == 2 and not (scratch / "crashed").exists():
                (scratch / "crashed").touch()
                raise SystemExit(1)
            urlopen(f"{api}/{request}/response", json.dumps(real.invoke(event)).encode()).close()
