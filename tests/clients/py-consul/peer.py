"""A caller that uses py-consul. It speaks the line protocol of tests/java/README.md."""

import json
import sys
from typing import Any

import consul  # type: ignore[import-untyped]

Json = dict[str, Any]


def run(client: Any, request: Json) -> Json:
    index = request.get("index")
    if request["op"] == "names":
        index, names = client.catalog.services(index=index)
        return {"names": names, "index": index}
    index, entries = client.health.service(
        request["name"], index=index, passing=True, tag=request.get("tag")
    )
    instances = [{"id": entry["Service"]["ID"]} for entry in entries]
    return {"instances": instances, "index": index}


def main() -> None:
    client = consul.Consul()
    print("READY {}", flush=True)
    for line in sys.stdin:
        print(json.dumps(run(client, json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
