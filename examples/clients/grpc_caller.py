"""Calls a gRPC method ten times a second, with an empty request.

gRPC itself follows the agent's list, and keeps it while the agent is away. To have it
retry on another instance, set `retries` under `xds.services` in agent.yaml.

Usage: export GRPC_XDS_BOOTSTRAP_CONFIG=$(zoocar xds-bootstrap)
       python3 grpc_caller.py SERVICE /grpc.health.v1.Health/Check
"""

import sys
import time

import grpc


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    channel = grpc.insecure_channel(f"xds:///{sys.argv[1]}")
    # A real program gives the channel to its generated stub instead.
    method: grpc.UnaryUnaryMultiCallable[bytes, bytes]
    method = channel.unary_unary(sys.argv[2])
    while True:
        try:
            line = repr(method(b"", timeout=20))
        except grpc.RpcError as error:
            line = f"failed: {error.code()}: {error.details()}"
        print(line, flush=True)
        time.sleep(0.1)


if __name__ == "__main__":
    main()
