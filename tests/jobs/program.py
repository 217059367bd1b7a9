"""A program for `zoocar exec` to run. It listens on $PORT, if that is set, and prints what happens to it.

It echoes each line of its input, reopens its port on SIGUSR2, and exits with 7 on SIGTERM.
"""

import os
import signal
import socket
import sys
import threading
import time

HEARD = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}


def say(text: str) -> None:
    os.write(1, f"{text}\n".encode())


def listen() -> list[socket.socket]:
    if "PORT" not in os.environ:
        return []
    return [socket.create_server(("127.0.0.1", int(os.environ["PORT"])), backlog=1024)]


def echo() -> None:
    for line in sys.stdin:
        say(f"read {line.strip()}")


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, HEARD)
    threading.Thread(target=echo, daemon=True).start()
    listeners = listen()
    say(f"started {os.getpid()} {os.getppid()} {os.environ['ZOOCAR_ID']}")
    while True:
        heard = signal.Signals(signal.sigwait(HEARD))
        if heard == signal.SIGUSR2:
            listeners.pop().close()
            time.sleep(0.6)
            listeners = listen()
        say(f"got {heard.name}")
        if heard == signal.SIGTERM:
            os._exit(7)


main()
