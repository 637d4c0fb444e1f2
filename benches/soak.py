#!/usr/bin/env python3
"""Runs a light mixed load with client churn and rollouts, and reports memory, file handles and disk over time.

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
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path

MIB = 1 << 20
#: Small retention, so that the disk levels off within minutes.
BROKER_CONF = "recentMessagesSizeInMB=32\n"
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
class Parkes:
    binary: Path
    data: Path

    def words(self, line: str) -> list[str]:
        return [str(self.binary), "--data-dir", str(self.data), "--yes", *line.split()]

    def run(self, line: str) -> None:
        done = subprocess.run(self.words(line), check=False, capture_output=True, text=True, timeout=300)
        if done.returncode:
            sys.exit(f"`parkes {line}` failed:\n{done.stdout}{done.stderr}")

    @contextmanager
    def running(self, line: str) -> Iterator["subprocess.Popen[str]"]:
        progress = subprocess.DEVNULL if line.startswith("perf") else None
        with subprocess.Popen(self.words(line), stdout=subprocess.PIPE, stderr=progress, text=True) as process:
            try:
                yield process
            finally:
                process.terminate()

    def sample(self, pid: int, seconds: float) -> Sample:
        process = Path(f"/proc/{pid}")
        status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
        ticks = sum(map(int, (process / "stat").read_text().rsplit(")", 1)[1].split()[11:13]))
        disk = 0
        for path in self.data.rglob("*"):
            with suppress(FileNotFoundError):
                disk += path.stat().st_blocks * 512
        memory, handles = int(status["VmRSS"].split()[0]) / 1024, len(os.listdir(process / "fd"))
        return Sample(seconds, ticks / os.sysconf("SC_CLK_TCK"), memory, handles, int(status["Threads"]), disk / MIB)


def churn(parkes: Parkes, http_url: str, number: int) -> None:
    """Clients that come and go: some finish, one is killed, and a topic lives for one round."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    kind = SUBSCRIPTION_TYPES[number % len(SUBSCRIPTION_TYPES)]
    with parkes.running("perf killed --rate 200 --duration 1h -s kept -t Shared --size 2000") as doomed:
        parkes.run(f"perf brief-{number} -n 500 --batch 10 --keys 8 -t {kind} --compression-type LZ4")
        parkes.run("perf words -n 200 --batch 20 --consumers 0")
        doomed.kill()
    topics = f"{http_url}/admin/v2/persistent/public/default"
    opener.open(urllib.request.Request(f"{topics}/brief-{number}?force=true", method="DELETE")).close()
    for url in [f"{topics}/steady/stats", f"{http_url}/metrics"]:
        with opener.open(url) as reply:
            reply.read()
    if number % ROUNDS_PER_ROLLOUT == 0:
        codec = CODECS[number // ROUNDS_PER_ROLLOUT % len(CODECS)]
        parkes.run(f"rollout --set compressionType={codec} --watch 0")


def soak(parkes: Parkes, seconds: int, rate: int) -> list[Sample]:
    (parkes.data / "conf").mkdir(parents=True)
    (parkes.data / "conf/broker.conf").write_text(BROKER_CONF)
    code = parkes.data.parent / "measure.py"
    code.write_text("def process(text):\n    return str(len(text))\n")
    with ExitStack() as stack:
        server = stack.enter_context(parkes.running("serve --port 0 --http-port 0"))
        assert server.stdout
        http_url = server.stdout.readline().split()[3]
        once = "--processing-guarantees EFFECTIVELY_ONCE"
        parkes.run(f"functions create relay --builtin identity -i steady --output relayed {once}")
        parkes.run(f"functions create measure --py {code} --classname measure -i words --output lengths")
        load = f"perf steady --rate {rate} --size 2000 --batch 100 --consumers 2 --duration {seconds}s"
        steady = stack.enter_context(parkes.running(load))
        samples, start = [], time.monotonic()
        for number in itertools.count():
            began = time.monotonic()
            samples.append(parkes.sample(server.pid, began - start))
            if began - start > seconds or steady.poll() is not None:
                break
            churn(parkes, http_url, number)
            time.sleep(max(0, began + ROUND_SECONDS - time.monotonic()))
        print(steady.communicate()[0])
        if steady.returncode:
            sys.exit("the steady load failed")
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
    parser.add_argument("--parkes", type=Path, default=Path(__file__).parent.parent / "target/release/parkes")
    parser.add_argument("--minutes", type=float, default=30, help="how long to run; at least 0.5")
    parser.add_argument("--rate", type=int, default=250, help="messages of 2 KB a second in the steady load")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parkes = Parkes(arguments.parkes, Path(folder) / "data")
        samples = soak(parkes, max(30, round(60 * arguments.minutes)), arguments.rate)
    sys.exit(0 if report(samples) else 1)


if __name__ == "__main__":
    main()
