"""A caller that uses grpcio. It speaks the line protocol of tests/java/README.md."""

import functools
import json
import sys
from typing import Any

import grpc

Json = dict[str, Any]

DEADLINE_SECONDS = 120
# A short google.protobuf.StringValue is a tag, a length and the text.
TEXT_OFFSET = 2


@functools.cache
def channel_to(target: str) -> grpc.Channel:
    return grpc.insecure_channel(target)


def outcome(call: "grpc.Future[bytes]") -> Json:
    try:
        return {"answer": call.result()[TEXT_OFFSET:].decode()}
    except grpc.RpcError as error:
        return {"failure": f"{error.code()}: {error.details()}"}


def call_at_once(request: Json) -> list[Json]:
    who: grpc.UnaryUnaryMultiCallable[bytes, bytes]
    who = channel_to(request["target"]).unary_unary("/zoocar.Backend/Who")
    headers = tuple(request["headers"].items())
    calls = [
        who.future(b"", timeout=DEADLINE_SECONDS, metadata=headers)
        for _ in range(request["times"])
    ]
    return [outcome(call) for call in calls]


def main() -> None:
    print("READY {}", flush=True)
    for line in sys.stdin:
        print(json.dumps({"calls": call_at_once(json.loads(line))}), flush=True)


if __name__ == "__main__":
    main()
