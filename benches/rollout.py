#!/usr/bin/env python3
"""Measures the gap that a change of compression leaves in a busy function's output, and a plan for 1,000 functions.

The same Java function runs on Parkes, where the change is a rollout, and on Apache Pulsar, where it is an update.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import IO

from broker.peers import ROOT, Parkes, Peer, Pulsar, run
from broker.report import table, verdict
from broker.server import BenchError, Server

RELAY = """public class Relay implements java.util.function.Function<byte[], byte[]> {
    public byte[] apply(byte[] input) { return input; }
}"""
MESSAGES_PER_MS = 2
#: Long enough for Pulsar to restart an ordered function.
SECONDS_PER_CHANGE = 2.5
#: By how many times Parkes's gap is to be shorter than Pulsar's, for an ordered function and for others.
LEAST_RATIO = {True: 20, False: 1}
FUNCTIONS = 1000
MOST_PLAN_MS = 100
PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Gaps:
    """Medians of the longest wait for an output: across a change, and in as long a time without one."""

    change_ms: float
    quiet_ms: float
    duplicates: int


@dataclass(frozen=True)
class Cluster:
    peer: Peer
    server: Server

    def command(self, *words: object) -> str:
        return run([self.peer.parkes, "--data-dir", self.server.data, *words])

    def compress_with(self, name: str, codec: str) -> None:
        if isinstance(self.peer, Parkes):
            self.command("rollout", name, "--set", f"compressionType={codec}", "--watch", "0", "--yes")
        else:
            self.server.create_function(name, {"producerConfig": {"compressionType": codec}}, method="PUT")

    @contextmanager
    def client(self, *words: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        command = [str(self.peer.parkes), *words, "--url", f"pulsar://127.0.0.1:{self.server.port}"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdin and process.stdout
            try:
                yield process.stdin, process.stdout
            finally:
                process.kill()


@contextmanager
def cluster(peer: Peer, folder: Path) -> Iterator[Cluster]:
    peer.install()
    with peer.start(folder) as server:
        # Pulsar's worker is ready later than its broker, and a create that comes too early is left half done.
        deadline = time.monotonic() + PATIENCE_SECONDS
        while isinstance(peer, Pulsar) and time.monotonic() < deadline:
            with suppress(OSError, BenchError):
                server.request("admin/v2/worker/cluster/leader/ready")
                break
            time.sleep(0.5)
        yield Cluster(peer, server)


class Stream:
    """Numbered messages into a function at a steady rate, and the times at which they come out."""

    def __init__(self, source: IO[bytes], sink: IO[bytes]) -> None:
        self.sent = 0
        self.numbers: list[int] = []
        self.times: list[float] = []
        self.stopping = threading.Event()
        self.feeder = threading.Thread(target=self._feed, args=[source], daemon=True)
        self.feeder.start()
        threading.Thread(target=self._drain, args=[sink], daemon=True).start()

    def _feed(self, source: IO[bytes]) -> None:
        while not self.stopping.wait(0.001):
            source.write(b"".join(b"%0100d\n" % (self.sent + index) for index in range(MESSAGES_PER_MS)))
            source.flush()
            self.sent += MESSAGES_PER_MS

    def _drain(self, sink: IO[bytes]) -> None:
        for line in sink:
            self.times.append(time.monotonic())
            self.numbers.append(int(line))

    def catch_up(self) -> None:
        last, deadline = self.sent - 1, time.monotonic() + PATIENCE_SECONDS
        while not self.numbers or self.numbers[-1] < last:
            if time.monotonic() > deadline:
                raise BenchError("the function's output stopped")
            time.sleep(0.05)

    def longest_gap_ms(self, start: int) -> float:
        """Waits out one change, and looks at the outputs from the one at `start`."""
        time.sleep(SECONDS_PER_CHANGE)
        self.catch_up()
        return 1000 * max(after - before for before, after in itertools.pairwise(self.times[start - 1 :]))

    def duplicates(self) -> int:
        self.stopping.set()
        self.feeder.join()
        self.catch_up()
        distinct = len(set(self.numbers))
        if distinct != self.sent:
            raise BenchError(f"{self.sent - distinct} messages were lost")
        return len(self.numbers) - distinct


def gaps(target: Cluster, jar: Path, runs: int, *, ordered: bool) -> Gaps:
    name = "ordered" if ordered else "shared"
    config = {"className": "Relay", "jar": jar.name, "inputs": [f"{name}-in"], "output": f"{name}-out"}
    target.server.create_function(name, config | {"retainOrdering": ordered, "subscriptionPosition": "Earliest"}, jar)
    consume = target.client("consume", f"{name}-out", "--subscription", "bench", "--subscription-position", "Earliest")
    with consume as (_, sink), target.client("produce", f"{name}-in") as (source, _):
        stream = Stream(source, sink)
        time.sleep(target.peer.next_warm_up + 1)
        stream.catch_up()
        quiet = median(stream.longest_gap_ms(len(stream.times)) for _ in range(3))
        changes = []
        for codec in itertools.islice(itertools.cycle(["ZSTD", "LZ4"]), runs):
            start = len(stream.times)
            target.compress_with(name, codec)
            changes.append(stream.longest_gap_ms(start))
        return Gaps(median(changes), quiet, stream.duplicates())


def compare(parkes: Path, scratch: Path, runs: int) -> str:
    (scratch / "Relay.java").write_text(RELAY)
    jar = scratch / "relay.jar"
    run(["javac", scratch / "Relay.java"])
    run(["jar", "cf", jar, "-C", scratch, "Relay.class"])
    results = []
    for peer in (Parkes(parkes), Pulsar(parkes)):
        with cluster(peer, scratch / peer.name) as target:
            results.append({ordered: gaps(target, jar, runs, ordered=ordered) for ordered in LEAST_RATIO})
    rows = [["Function", "Parkes, ms (quiet)", "Pulsar, ms (quiet)", "Duplicates", "Shorter by", "Target", "Met"]]
    for ordered, least in LEAST_RATIO.items():
        ours, theirs = (result[ordered] for result in results)
        ratio = theirs.change_ms / ours.change_ms
        times = [f"{result.change_ms:.1f} ({result.quiet_ms:.1f})" for result in (ours, theirs)]
        judged = [f"{ratio:.1f}x", f"{least}x", verdict(ratio >= least and ours.duplicates == 0)]
        rows.append(["ordered" if ordered else "shared", *times, f"{ours.duplicates}; {theirs.duplicates}", *judged])
    return table(rows)


def plans(parkes: Path, scratch: Path, runs: int) -> str:
    with cluster(Parkes(parkes), scratch / "plans") as target:
        for index in range(FUNCTIONS):
            target.server.create_function(
                f"f{index}", {"builtin": "identity", "inputs": ["in"], "output": f"out-{index}"}
            )
        run(
            [parkes, "produce", "in", "--data-dir", target.server.data],
            "".join(f"{line:0100}\n" for line in range(200)),
        )
        time.sleep(5)
        rows = [[f"Command, {FUNCTIONS:,} functions", "ms", f"Under {MOST_PLAN_MS} ms"]]
        for flags in ([], ["-o", "json"]):
            times = []
            for _ in range(runs):
                start = time.monotonic()
                plan = target.command("plan", "--set", "compressionType=ZSTD", *flags)
                times.append(1000 * (time.monotonic() - start))
                if plan.count("public/default/f") != FUNCTIONS or "redict" not in plan:
                    raise BenchError(f"the plan is incomplete:\n{plan[-2000:]}")
            rows.append(
                [" ".join(["parkes plan", *flags]), f"{median(times):.0f}", verdict(median(times) < MOST_PLAN_MS)]
            )
        return table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parkes", type=Path, default=ROOT / "target/release/parkes", help="a release build")
    parser.add_argument("--runs", type=int, default=5, help="runs to take the median of (default: 5)")
    parser.add_argument("--only", choices=["gaps", "plans"])
    parser.add_argument("--scratch", type=Path, default=ROOT / "target", help="a folder on the disk to measure")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="bench-", dir=args.scratch.resolve()) as scratch:
        if args.only != "plans":
            print(compare(args.parkes.resolve(), Path(scratch), args.runs), end="\n\n", flush=True)
        if args.only != "gaps":
            print(plans(args.parkes.resolve(), Path(scratch), args.runs))


if __name__ == "__main__":
    try:
        main()
    except BenchError as failure:
        sys.exit(str(failure))
