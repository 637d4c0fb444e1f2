"""Runs functions over a backlog of 100-byte messages in batches of 100, and prints their rates and ratios.

It needs pulsar-client in this Python, and for the cases with Java or Pulsar, Java 17 and Maven.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median

from broker.peers import ROOT, Parkes, Peer, Pulsar, parkes_binary, run
from broker.server import BenchError, Server

HERE = Path(__file__).resolve().parent
TOPICS = "persistent/public/default"
#: Shares of a run at which the time is taken. What comes before the first is the warm-up.
MARKS = (0.55, 0.70, 0.85, 1.0)
STALL_SECONDS = 60
JAR = "bench.jar"


@dataclass(frozen=True)
class Case:
    peer: str
    #: The share of the backlog that it is timed over, so that slow cases end too.
    share: float
    #: None for the client loop.
    class_name: str | None
    guarantee: str = "ATLEAST_ONCE"


CASES = {
    "python": Case("parkes", 0.8, "bench.Pass"),
    "python-once": Case("parkes", 0.5, "bench.Count", "EFFECTIVELY_ONCE"),
    "python-client-loop": Case("parkes", 0.04, None),
    "java": Case("parkes", 1.0, "Bench$Pass"),
    "java-once": Case("parkes", 0.8, "Bench$Count", "EFFECTIVELY_ONCE"),
    "python-client-loop-on-pulsar": Case("pulsar", 0.04, None),
    "java-on-pulsar": Case("pulsar", 1.0, "Bench$Pass"),
}
#: What is compared with what, and the least ratio that Parkes aims for.
RATIOS = [
    ("python", "python-client-loop-on-pulsar", 10.0),
    ("python", "python-client-loop", 10.0),
    ("java", "java-on-pulsar", 3.0),
    ("python-once", "python", 0.5),
    ("java-once", "java", 0.5),
]


@dataclass(frozen=True)
class Bench:
    server: Server
    jar: Path

    def subscribe(self, name: str) -> None:
        earliest = json.dumps({"ledgerId": -1, "entryId": -1}).encode()
        self.server.request(f"admin/v2/{TOPICS}/backlog/subscription/{name}", "PUT", earliest)

    @contextmanager
    def running(self, name: str, case: Case) -> Iterator[None]:
        """Passes the backlog to the topic `name`, on the subscription `name`."""
        if case.class_name is None:
            url = f"pulsar://127.0.0.1:{self.server.port}"
            with subprocess.Popen(
                [sys.executable, HERE / "bench.py", url, "backlog", name], stdout=subprocess.DEVNULL
            ) as loop:
                try:
                    yield
                finally:
                    loop.kill()
            return
        kind, package = ("jar", self.jar) if "$" in case.class_name else ("py", HERE / "bench.py")
        config = {"className": case.class_name, "processingGuarantees": case.guarantee, kind: package.name}
        wiring = {"tenant": "public", "namespace": "default", "name": name, "output": name, "subName": name}
        self.server.create_function(name, {**config, **wiring, "inputs": ["backlog"]}, package)
        yield
        self.server.request(f"admin/v3/functions/public/default/{name}", "DELETE")

    def rate(self, name: str, messages: float) -> float:
        """The median rate at which the topic `name` fills, over the stretches between the marks."""
        samples: list[tuple[float, int]] = []
        count, moved = 0, time.monotonic()
        for mark in MARKS:
            while True:
                time.sleep(0.05)
                before = count
                with suppress(BenchError):
                    count = self.server.admin(f"{TOPICS}/{name}/stats")["msgInCounter"]
                if count > before:
                    moved = time.monotonic()
                    # Not the very end, where the function would already be idle.
                    if count >= 0.97 * mark * messages:
                        break
                if time.monotonic() - moved > STALL_SECONDS:
                    raise BenchError(f"{name} stopped after {count:,} messages")
            samples.append((moved, count))
        return median((after - before) / (end - start) for (start, before), (end, after) in pairwise(samples))


def build_jar(scratch: Path) -> None:
    libraries = run([ROOT / "tests/pulsar/jars", ROOT / "src/worker/hosts/java/pom.xml"]).strip()
    os.environ["PARKES_JAVA_LIBS"] = libraries
    run(["javac", "-proc:none", "-cp", f"{libraries}/*", "-d", scratch / "classes", HERE / "Bench.java"])
    run(["jar", "cf", scratch / JAR, "-C", scratch / "classes", "."])


def measure(peer: Peer, names: list[str], backlog: int, scratch: Path) -> Iterator[tuple[str, float]]:
    with peer.start(scratch / peer.name) as server:
        bench = Bench(server, scratch / JAR)
        for name in names:
            bench.subscribe(name)
        count = round(backlog * max(CASES[name].share for name in names))
        peer.perf(server, "backlog", "--consumers=0", "--size=100", "--batch=100", f"--messages={count}")
        for name in names:
            with bench.running(name, CASES[name]):
                yield name, bench.rate(name, backlog * CASES[name].share)


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/functions/run", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES), help="default: all")
    parser.add_argument("--parkes", type=Path, help="the binary to measure (default: cargo build --release)")
    parser.add_argument("--backlog", type=int, default=10_000_000, help="fewer cut the JVMs' warm-up short")
    parser.add_argument("--scratch", type=Path, default=ROOT / "target", help="a folder on the disk to measure")
    args = parser.parse_args()
    parkes = parkes_binary(args.parkes)
    os.environ["FUNCTIONS"] = "1"
    rates = {}
    args.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=args.scratch.resolve()) as scratch:
        if any(name.startswith("java") for name in args.cases):
            build_jar(Path(scratch))
        for peer in (Parkes(parkes), Pulsar(parkes)):
            if names := [name for name in args.cases if CASES[name].peer == peer.name]:
                peer.install()
                for name, rate in measure(peer, names, args.backlog, Path(scratch)):
                    rates[name] = rate
                    print(f"{name:28} {rate:12,.0f} messages/s", flush=True)
    for ours, theirs, target in RATIOS:
        if ours in rates and theirs in rates:
            ratio = rates[ours] / rates[theirs]
            print(f"{ours} / {theirs}: {ratio:.2f}, target {target:g}: {'met' if ratio >= target else 'MISSED'}")


if __name__ == "__main__":
    try:
        main()
    except BenchError as failure:
        sys.exit(str(failure))
