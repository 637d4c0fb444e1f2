#!/usr/bin/env python3
"""Compares Apache Pulsar's rate with and without the interceptor and a console on its traffic screen.

A single run varies by more than the difference that is sought. So the two brokers take many short turns, each stopped
while the other runs, and the result is the median of the pairs' ratios. Both are launched more than once, because no
two JVMs compile alike. It takes under five minutes.
"""

import argparse
import fcntl
import math
import os
import pty
import signal
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple, dataclass
from itertools import accumulate
from pathlib import Path
from statistics import median

from broker.peers import ROOT, Load, Pulsar, free_ports, parkes_binary, run
from broker.rows import LOADS
from broker.server import BenchError, Server

TARGET = 0.9
CONFIDENCE = 0.95
WARM_UP_TURNS = 5
CONSOLE_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Turn:
    """One run's messages a second, and the CPU that each message took, in microseconds."""

    rate: float
    broker_us: float
    console_us: float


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
    def console(self, server: Server) -> Iterator[int]:
        """Keeps a console on the traffic screen, from when it has caught up with the broker. Gives its process id."""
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
        shown = {text: threading.Event() for text in (b"Overview", b"disconnect", b"dispatched")}

        def watch() -> None:
            with suppress(OSError):
                while drawn := os.read(screen, 1 << 16):
                    for text in filter(drawn.__contains__, shown):
                        shown[text].set()

        def expect(text: bytes) -> None:
            if not shown[text].wait(CONSOLE_TIMEOUT_SECONDS):
                raise BenchError(f"the console did not show {text.decode()!r}")

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            expect(b"Overview")
            os.write(screen, b"2")
            # The last turn's clients are the newest that the broker has to tell of.
            expect(b"disconnect")
            shown[b"dispatched"].clear()
            yield process.pid
            expect(b"dispatched")
        finally:
            process.kill()
            process.wait()
            watcher.join()
            os.close(screen)


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def take_turn(peer: Pulsar, server: Server, load: Load, seconds: float) -> Turn:
    """Lets the broker run for one load, and leaves it stopped, so that its background work falls in its own turns."""
    with ExitStack() as stack:
        server.process.send_signal(signal.SIGCONT)
        stack.callback(server.process.send_signal, signal.SIGSTOP)
        console = stack.enter_context(peer.console(server)) if isinstance(peer, Intercepted) else None

        def clocks() -> tuple[float, float, float]:
            return time.monotonic(), cpu_seconds(server.process.pid), cpu_seconds(console) if console else 0.0

        before = clocks()
        rate = peer.measure(server, "load", load, seconds)["messages/s"]
        elapsed, broker, watcher = (now - then for now, then in zip(clocks(), before, strict=True))
        return Turn(rate, broker / elapsed / rate * 1e6, watcher / elapsed / rate * 1e6)


def pairs_of_one_launch(options: argparse.Namespace, parkes: Path) -> Iterator[tuple[Turn, Turn]]:
    """Each pair is a turn without the interceptor and one with it."""
    load = LOADS[options.load]
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers: dict[Pulsar, Server] = {}
        plain, intercepted = Pulsar(parkes), Intercepted(parkes, scratch)
        for peer in (plain, intercepted):
            peer.install()
            servers[peer] = stack.enter_context(peer.start(scratch / type(peer).__name__))
            servers[peer].process.send_signal(signal.SIGSTOP)
        # A JVM that had less of the machine while it warmed up stays slower for minutes, so that goes in turns too.
        for peer in (plain, intercepted) * WARM_UP_TURNS:
            take_turn(peer, servers[peer], load, options.warm_up / WARM_UP_TURNS / 1.25)
        for number in range(options.pairs):
            order = (plain, intercepted) if number % 2 else (intercepted, plain)
            turns = {peer: take_turn(peer, servers[peer], load, options.seconds) for peer in order}
            print(f"without {turns[plain].rate:,.0f}/s, with {turns[intercepted].rate:,.0f}/s", file=sys.stderr)
            yield turns[plain], turns[intercepted]


def median_interval(values: Sequence[float]) -> tuple[float, float]:
    """The sign test's interval for the median, which assumes no distribution. With under six values, their range."""
    count = len(values)
    chance_of_at_most = accumulate(math.comb(count, below) / 2**count for below in range(count))
    left_out = max(0, sum(chance <= (1 - CONFIDENCE) / 2 for chance in chance_of_at_most) - 1)
    ordered = sorted(values)
    return ordered[left_out], ordered[-1 - left_out]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parkes", type=Path, help="the binary to use; by default, a release build is made")
    parser.add_argument("--load", choices=LOADS, default="unbatched")
    parser.add_argument("--launches", type=int, default=2)
    parser.add_argument("--pairs", type=int, default=12, help="for each launch")
    parser.add_argument("--seconds", type=float, default=1.5, help="the length of each turn")
    parser.add_argument("--warm-up", type=float, default=Pulsar.first_warm_up, help="in seconds, for each broker")
    options = parser.parse_args()
    parkes = parkes_binary(options.parkes)
    os.environ["FUNCTIONS"] = "0"

    launches = [list(pairs_of_one_launch(options, parkes)) for _ in range(options.launches)]
    pairs = [pair for launch in launches for pair in launch]
    for name, turns in zip(("Without", "With"), zip(*pairs, strict=True), strict=True):
        rate, broker, console = (median(figures) for figures in zip(*map(astuple, turns), strict=True))
        print(f"{name}: {rate:,.0f} messages/s; CPU a message: broker {broker:.2f} µs, console {console:.2f} µs")
    ratios = [[watched.rate / plain.rate for plain, watched in launch] for launch in launches]
    every = [ratio for launch in ratios for ratio in launch]
    share, (low, high) = median(every), median_interval(every)
    by_launch = ", ".join(f"{median(launch):.1%}" for launch in ratios)
    print(f"{len(every)} pairs, {options.load}: from {min(every):.0%} to {max(every):.0%}; by launch, {by_launch}")
    verdict = "met" if low >= TARGET else "missed" if high < TARGET else "not settled; give more --pairs"
    print(f"Median {share:.1%}, {CONFIDENCE:.0%} interval {low:.1%} to {high:.1%}. Target {TARGET:.0%}: {verdict}")
    return 0 if low >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
