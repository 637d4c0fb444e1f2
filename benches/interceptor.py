#!/usr/bin/env python3
"""Compares Apache Pulsar's rate with and without the interceptor and a console on its traffic screen.

The two brokers take turns under the same load, so that a drift in the machine's speed reaches both.
"""

import argparse
import fcntl
import os
import pty
import struct
import subprocess
import sys
import tempfile
import termios
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

from broker.peers import ROOT, Pulsar, free_ports, run
from broker.rows import LOADS
from broker.server import BenchError, Server

TARGET = 0.9


class Intercepted(Pulsar):
    def __init__(self, parkes: Path, scratch: Path) -> None:
        super().__init__(parkes)
        self.scratch = scratch
        self.token = scratch / "events.token"
        self.events_port = free_ports()[0]

    def install(self) -> None:
        run([ROOT / "extensions/build", self.scratch / "interceptors"])
        self.token.write_text(os.urandom(16).hex())

    def command(self, folder: Path, port: int, http_port: int) -> Sequence[object]:
        return [
            *super().command(folder, port, http_port),
            "brokerInterceptors=parkes",
            f"brokerInterceptorsDirectory={self.scratch / 'interceptors'}",
            f"parkesEventsPort={self.events_port}",
            f"parkesEventsTokenFile={self.token}",
        ]

    @contextmanager
    def console(self, server: Server) -> Iterator[None]:
        """Keeps a console on the traffic screen, and checks that it showed traffic."""
        screen, terminal = pty.openpty()
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 140, 0, 0))
        command = [
            str(self.parkes),
            f"--data-dir={self.scratch / 'data'}",
            f"--admin-url=http://127.0.0.1:{server.http_port}",
            f"--events-url=http://127.0.0.1:{self.events_port}",
            f"--events-token-file={self.token}",
        ]
        process = subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal, start_new_session=True)
        os.close(terminal)
        opened, showed_traffic = threading.Event(), threading.Event()

        def watch() -> None:
            with suppress(OSError):
                while drawn := os.read(screen, 1 << 16):
                    if b"Overview" in drawn:
                        opened.set()
                    if b"dispatched" in drawn:
                        showed_traffic.set()

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            if not opened.wait(30):
                raise BenchError("the console did not open")
            os.write(screen, b"2")
            yield
            if not showed_traffic.is_set():
                raise BenchError("the console showed no traffic")
        finally:
            process.kill()
            process.wait()
            watcher.join()
            os.close(screen)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parkes", type=Path, default=ROOT / "target/release/parkes", help="the binary to use")
    parser.add_argument("--load", choices=LOADS, default="unbatched")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=5.0, help="the length of each run")
    parser.add_argument("--warm-up", type=float, default=Pulsar.first_warm_up, help="in seconds, for each broker")
    options = parser.parse_args()
    load, parkes = LOADS[options.load], options.parkes.resolve()
    os.environ["FUNCTIONS"] = "0"

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        plain, intercepted = Pulsar(parkes), Intercepted(parkes, scratch)
        intercepted.install()
        with plain.start(scratch / "plain") as first, intercepted.start(scratch / "intercepted") as second:
            without, watched = [], []
            plain.measure(first, "load", load, options.warm_up / 1.25)
            with intercepted.console(second):
                intercepted.measure(second, "load", load, options.warm_up / 1.25)
            for _ in range(options.runs):
                without.append(plain.measure(first, "load", load, options.seconds)["messages/s"])
                with intercepted.console(second):
                    watched.append(intercepted.measure(second, "load", load, options.seconds)["messages/s"])
                print(f"without {without[-1]:,.0f}/s, with {watched[-1]:,.0f}/s", file=sys.stderr)

    share = median(watched) / median(without)
    print(f"Pulsar, {options.load}: {median(without):,.0f} messages/s")
    print(f"With the interceptor and a console: {median(watched):,.0f} messages/s, {share:.0%} (target {TARGET:.0%})")
    return 0 if share >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
