"""An app that uses py-eureka-client; tests/java/README.md has its commands."""

import argparse
import asyncio
import json
import os
import sys
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Lock, Thread
from typing import Any

from py_eureka_client.eureka_client import EurekaClient  # type: ignore[import-untyped]

Json = dict[str, Any]


def serve_name(name: str, port: int) -> int:
    """Answers every GET with NAME:PORT, and returns the port."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = f"{name}:{server.server_port}".encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    server = HTTPServer(("127.0.0.1", port), Handler)
    Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


def describe(instance: Any) -> Json:
    return {
        "id": instance.instanceId,
        "host": instance.hostName,
        "port": instance.port.port,
        "status": instance.status,
        "metadata": instance.metadata,
    }


async def run(client: EurekaClient, request: Json) -> Json:
    match request["op"]:
        case "names":
            apps = client.applications.applications
            return {"names": sorted(app.name for app in apps if app.instances)}
        case "instances":
            app = client.applications.get_application(request["name"].upper())
            return {"instances": [describe(instance) for instance in app.up_instances]}
        case "call":
            name, path = request["name"], request.get("path", "/")
            times = range(request.get("times", 1))
            return {
                "answers": Counter([await client.do_service(name, path) for _ in times])
            }
        case "status":
            await client.status_update(request["status"])
            return {"ok": True}
        case op:
            raise ValueError(f"unknown op {op}")


def take_turns_with_heartbeats(client: EurekaClient) -> Lock:
    """The client shares an asyncio lock with its heartbeat thread, and can hang when they meet."""
    turn, heartbeat = Lock(), client._EurekaClient__heartbeat

    async def heartbeat_in_turn() -> None:
        with turn:
            await heartbeat()

    client._EurekaClient__heartbeat = heartbeat_in_turn
    return turn


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--eureka", required=True)
    parser.add_argument("--name", default="py-app")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--interval", type=int, default=30)
    parser.add_argument("--metadata", type=json.loads, default={})
    args = parser.parse_args()

    replies, sys.stdout = sys.stdout, sys.stderr
    os.environ["no_proxy"] = "*"
    port = serve_name(args.name, args.port)
    client = EurekaClient(
        eureka_server=args.eureka,
        app_name=args.name,
        instance_host="localhost",
        instance_ip="127.0.0.1",
        instance_port=port,
        renewal_interval_in_secs=args.interval,
        metadata=args.metadata,
    )
    turn = take_turns_with_heartbeats(client)
    with turn:
        await client.start()
    print("READY", json.dumps({"port": port}), file=replies, flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        try:
            with turn:
                reply = await run(client, json.loads(line))
        except Exception as error:  # noqa: BLE001 - the test judges the failure
            reply = {"error": repr(error)}
        print(json.dumps(reply), file=replies, flush=True)
    # Never released: the heartbeat thread outlives stop(), and would register again.
    turn.acquire()
    await client.stop()


if __name__ == "__main__":
    asyncio.run(main())
