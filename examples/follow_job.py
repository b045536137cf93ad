"""Submits the digits job over the JSON API, and follows it to its end.

    python3 follow_job.py [URL]

URL is any coordinator's dashboard. A cluster with accounts also needs $ASSAY_TOKEN.
"""

import json
import os
import sys
import urllib.error
import urllib.request
import uuid
from collections.abc import Iterator
from typing import Any

SPEC = {
    "name": "digits",
    "dataset": {"name": "mnist-small"},
    "model": {"mlp": {"hidden": [128]}},
    "optimizer": {"adam": {"lr": 0.003}},
    "aggregation": {"multi_krum": {}},
}


def call(url: str, method: str, request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields the reply, or each message of a stream."""
    headers = {"Content-Type": "application/json"}
    if token := os.environ.get("ASSAY_TOKEN"):
        headers["Authorization"] = f"Bearer {token}"
    post = urllib.request.Request(
        f"{url}/api/assay.v1.{method}", json.dumps(request).encode(), headers
    )
    try:
        with urllib.request.urlopen(post) as response:
            for line in response:
                message = json.loads(line)
                if "error" in message:
                    sys.exit(message["error"]["message"])
                yield message
    except urllib.error.HTTPError as error:
        sys.exit(json.load(error)["message"])
    except urllib.error.URLError as error:
        sys.exit(f"{url}: {error.reason}")


def main() -> None:
    url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:3000"
    request = {"spec": SPEC, "request_id": str(uuid.uuid4())}
    job = next(call(url, "JobService/SubmitJob", request))["job"]
    for message in call(url, "JobService/WatchJob", {"id": job["id"]}):
        job = message["job"]
        loss = "none" if job["train_loss"] is None else f"{job['train_loss']:.4f}"
        print(f"round {job['round']} of {job['rounds']}, loss {loss} {job['reason']}")
    if job["state"] != "JOB_STATE_SUCCEEDED":
        sys.exit(f"{job['state']}: {job['reason']}")
    print(f"test accuracy {job['test_accuracy']:.1%}, model hash {job['model_hash']}")


if __name__ == "__main__":
    main()
