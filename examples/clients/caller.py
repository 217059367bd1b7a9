"""Calls a service ten times a second, at the instances that the local agent lists.

Usage: python3 caller.py SERVICE PATH
"""

import json
import os
import random
import sys
import threading
import time
from http.client import HTTPException
from typing import TypedDict
from urllib.parse import quote
from urllib.request import ProxyHandler, build_opener

AGENT = os.environ.get("ZOOCAR_URL", "http://127.0.0.1:8761").rstrip("/")
ATTEMPTS = 3


class Instance(TypedDict):
    address: str
    port: int
    weight: int


def get(url: str, timeout: float) -> bytes:
    with build_opener(ProxyHandler({})).open(url, timeout=timeout) as reply:
        body: bytes = reply.read()
    return body


def rank(instance: Instance) -> float:
    """Draws a number that is the highest in proportion to the instance's weight."""
    weight = instance["weight"]
    return float(random.random() ** (1 / weight)) if weight else 0


class Service:
    """Keeps a copy of one service's list, and calls its instances."""

    def __init__(self, name: str) -> None:
        self.url = f"{AGENT}/v1/services/{quote(name, safe='')}"
        self.instances: list[Instance] = []
        self.loaded = threading.Event()
        threading.Thread(target=self.follow, daemon=True).start()

    def follow(self) -> None:
        index = 0
        while True:
            try:
                reply = json.loads(get(f"{self.url}?index={index}&wait=30s", 40))
            except (OSError, HTTPException, ValueError) as error:
                # An agent that is away says nothing about the instances.
                print(f"keeping the last list: {error}", file=sys.stderr)
                time.sleep(1)
                continue
            index = reply["index"]
            self.instances = reply["instances"]
            self.loaded.set()

    def call(self, path: str) -> bytes:
        """Tries another instance after a failure, so the call must be safe to repeat."""
        failure = "the service has no instance"
        for instance in sorted(self.instances, key=rank, reverse=True)[:ATTEMPTS]:
            address = instance["address"]
            host = f"[{address}]" if ":" in address else address
            try:
                return get(f"http://{host}:{instance['port']}{path}", 5)
            except (OSError, HTTPException) as error:
                failure = str(error)
        raise ConnectionError(failure)


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    service = Service(sys.argv[1])
    service.loaded.wait()
    while True:
        try:
            line = service.call(sys.argv[2]).decode(errors="replace").strip()
        except ConnectionError as error:
            line = f"failed: {error}"
        print(line, flush=True)
        time.sleep(0.1)


if __name__ == "__main__":
    main()
