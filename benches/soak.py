#!/usr/bin/env python3
"""Runs a mixed load with client churn and rollouts, and reports memory, file handles and disk over time.

It fails if a message is lost, a command fails, or the last third of the run peaks above the middle third.
It reads /proc, so it needs Linux.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path

from broker.peers import ROOT, Parkes
from broker.server import BenchError, Server

MIB = 1 << 20
#: Small retention, so that the disk levels off within minutes.
SETTINGS = ["recentMessagesSizeInMB=32"]
ROUND_SECONDS = 5
ROUNDS_PER_ROLLOUT = 6
ROWS = 15
CODECS = ["ZSTD", "SNAPPY", "LZ4"]
SUBSCRIPTION_TYPES = ["Exclusive", "Shared", "Failover", "Key_Shared"]
#: Each figure's name, and the growth that still counts as flat. A segment has 32 MiB.
FIGURES = {"Memory, MiB": 4, "File handles": 4, "Threads": 4, "Disk, MiB": 64}


@dataclass(frozen=True)
class Sample:
    seconds: float
    cpu_seconds: float
    memory_mib: float
    handles: int
    threads: int
    disk_mib: float

    @property
    def figures(self) -> tuple[float, ...]:
        return astuple(self)[2:]


@dataclass(frozen=True)
class Operator:
    binary: Path
    server: Server

    def words(self, line: str) -> list[str]:
        return [str(self.binary), "--data-dir", str(self.server.data), "--yes", *line.split()]

    def run(self, line: str) -> None:
        done = subprocess.run(self.words(line), check=False, capture_output=True, text=True, timeout=300)
        if done.returncode:
            raise BenchError(f"`parkes {line}` failed:\n{done.stdout}{done.stderr}")

    @contextmanager
    def running(self, line: str) -> Iterator["subprocess.Popen[str]"]:
        progress = subprocess.DEVNULL if line.startswith("perf") else None
        with subprocess.Popen(self.words(line), stdout=subprocess.PIPE, stderr=progress, text=True) as process:
            try:
                yield process
            finally:
                process.terminate()

    def sample(self, seconds: float) -> Sample:
        process = Path(f"/proc/{self.server.process.pid}")
        ticks = sum(map(int, (process / "stat").read_text().rsplit(")", 1)[1].split()[11:13]))
        disk = 0
        for path in self.server.data.rglob("*"):
            with suppress(FileNotFoundError):
                disk += path.stat().st_blocks * 512
        memory, threads = self.server.status("VmRSS") / 1024, self.server.status("Threads")
        handles = len(os.listdir(process / "fd"))
        return Sample(seconds, ticks / os.sysconf("SC_CLK_TCK"), memory, handles, threads, disk / MIB)


def churn(operator: Operator, number: int) -> None:
    """Clients that come and go: some finish, one is killed, and a topic lives for one round."""
    kind = SUBSCRIPTION_TYPES[number % len(SUBSCRIPTION_TYPES)]
    with operator.running("perf killed --rate 200 --duration 1h -s kept -t Shared --size 2000") as doomed:
        operator.run(f"perf brief-{number} -n 500 --batch 10 --keys 8 -t {kind} --compression-type LZ4")
        operator.run("perf words -n 200 --batch 20 --consumers 0")
        doomed.kill()
    topics = "admin/v2/persistent/public/default"
    operator.server.request(f"{topics}/brief-{number}?force=true", "DELETE")
    for path in [f"{topics}/steady/stats", "metrics"]:
        operator.server.request(path)
    if number % ROUNDS_PER_ROLLOUT == 0:
        codec = CODECS[number // ROUNDS_PER_ROLLOUT % len(CODECS)]
        operator.run(f"rollout --set compressionType={codec} --watch 0")


def soak(operator: Operator, seconds: int, rate: int) -> list[Sample]:
    code = operator.server.data.parent / "measure.py"
    code.write_text("def process(text):\n    return str(len(text))\n")
    once = "--processing-guarantees EFFECTIVELY_ONCE"
    operator.run(f"functions create relay --builtin identity -i steady --output relayed {once}")
    operator.run(f"functions create measure --py {code} --classname measure -i words --output lengths")
    load = f"perf steady --rate {rate} --size 2000 --batch 100 --consumers 2 --duration {seconds}s"
    # Enough events to fill the recorder in the first third of half an hour.
    trickle = f"perf trickle --rate 1500 --duration {seconds}s"
    with operator.running(load) as steady, operator.running(trickle) as unbatched:
        samples, start = [], time.monotonic()
        for number in itertools.count():
            began = time.monotonic()
            samples.append(operator.sample(began - start))
            if began - start > seconds or steady.poll() is not None:
                break
            churn(operator, number)
            time.sleep(max(0, began + ROUND_SECONDS - time.monotonic()))
        for finished in (steady, unbatched):
            print(finished.communicate()[0])
            if finished.returncode:
                raise BenchError("a steady load failed")
        print(f"{number} rounds of churn, {-(-number // ROUNDS_PER_ROLLOUT)} rollouts")
        return samples


def report(samples: list[Sample]) -> bool:
    """Prints the figures, and says whether all are flat."""
    print(f"The server used {samples[-1].cpu_seconds / samples[-1].seconds:.1%} of a core\n")
    print("| Minute | " + " | ".join(FIGURES) + " |\n" + "|---:" * (len(FIGURES) + 1) + "|")
    for sample in samples[:: -max(1, len(samples) // ROWS)][::-1]:
        print(f"| {sample.seconds / 60:.1f} | " + " | ".join(f"{value:.0f}" for value in sample.figures) + " |")
    print()
    third, are_flat = len(samples) // 3, []
    for index, (name, slack) in enumerate(FIGURES.items()):
        values = [sample.figures[index] for sample in samples]
        middle, last = max(values[third : 2 * third]), max(values[2 * third :])
        are_flat.append(last <= middle + slack)
        verdict = "flat" if are_flat[-1] else "GROWING"
        print(f"{name}: peaks at {middle:.0f} in the middle third and {last:.0f} in the last: {verdict}")
    return all(are_flat)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parkes", type=Path, default=ROOT / "target/release/parkes")
    parser.add_argument("--minutes", type=float, default=30, help="how long to run; at least 0.5")
    parser.add_argument("--rate", type=int, default=500, help="messages of 2 KB a second in the steady load")
    arguments = parser.parse_args()
    binary = arguments.parkes.resolve()
    with tempfile.TemporaryDirectory() as folder, Parkes(binary, SETTINGS).start(Path(folder)) as server:
        samples = soak(Operator(binary, server), max(30, round(60 * arguments.minutes)), arguments.rate)
    sys.exit(0 if report(samples) else 1)


if __name__ == "__main__":
    try:
        main()
    except BenchError as failure:
        sys.exit(str(failure))
