#!/usr/bin/env python3
"""Measures what the recorder costs the broker, and how fast a million events are searched."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from broker.peers import ROOT, BenchError, Load, Parkes, Server
from broker.report import table, verdict

LOADS = {"100 B, unbatched": Load(), "the same over 200 topics": Load(topics=200)}
#: An operator waiting for one kind of trouble.
FOLLOWED = 'kind == message_dispatched and topic ~ "load" and redeliveries > 0'
LEAST_SHARE = 0.95

EVENTS = 1_000_000
#: Each matches little or nothing, so that all the events are searched.
FILTERS = [
    'kind == message_acked and topic ~ "orders"',
    "nowhere",
    "latency > 1h or size > 1MiB",
    "topic == fill-7 and id == {id}",
]
MOST_MS = 100


@contextmanager
def serving(parkes: Parkes, scratch: Path, capacity: int | None) -> Iterator[tuple[Server, Path]]:
    """A fresh broker, and its data folder."""
    with tempfile.TemporaryDirectory(prefix="bench-", dir=scratch) as name:
        data = Path(name) / "data"
        if capacity is not None:
            (data / "conf").mkdir(parents=True)
            (data / "conf/broker.conf").write_text(f"eventRecorderCapacity={capacity}\n")
        with parkes.start(Path(name)) as server:
            yield server, data


def rate(parkes: Parkes, scratch: Path, load: Load, seconds: float, *, watched: bool) -> float:
    with serving(parkes, scratch, None if watched else 0) as (server, data):
        if not watched:
            return parkes.measure(server, "load", load, seconds)["messages/s"]
        command = [str(parkes.parkes), "events", "--data-dir", str(data), "--follow", "--filter", FOLLOWED]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as follower:
            try:
                figures = parkes.measure(server, "load", load, seconds)
                if follower.poll() is not None:
                    raise BenchError("parkes events --follow ended early")
                return figures["messages/s"]
            finally:
                follower.kill()


def costs(parkes: Parkes, scratch: Path, runs: int, seconds: float) -> str:
    rows = [["Load", "Recorder off, messages/s", "On and followed", "Share", f"At least {LEAST_SHARE:.0%}"]]
    for title, load in LOADS.items():
        rates: dict[bool, list[float]] = {False: [], True: []}
        for run in range(runs):
            # Each goes first in turn, so that drift favours neither.
            for watched in (run % 2 == 0, run % 2 == 1):
                rates[watched].append(rate(parkes, scratch, load, seconds, watched=watched))
                print(f"{title}, {'on' if watched else 'off'}: {rates[watched][-1]:,.0f}", file=sys.stderr)
        off, on = median(rates[False]), median(rates[True])
        rows.append([title, f"{off:,.0f}", f"{on:,.0f}", f"{on / off:.1%}", verdict(on / off >= LEAST_SHARE)])
    return table(rows)


def call(server: Server, data: Path, method: str, **arguments: object) -> tuple[Any, float]:
    """The reply, and the milliseconds that it took."""
    url = f"http://127.0.0.1:{server.http_port}/parkes/v1/traffic/{method}"
    headers = {"Authorization": f"Bearer {(data / 'admin.token').read_text().strip()}"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    started = time.perf_counter()
    with opener.open(urllib.request.Request(url, json.dumps(arguments).encode(), headers)) as reply:
        return json.load(reply), (time.perf_counter() - started) * 1000


def searches(parkes: Parkes, scratch: Path, runs: int) -> str:
    with serving(parkes, scratch, 3 * EVENTS) as (server, data):
        # With no more in flight than there are topics, most events are of one message.
        while (held := call(server, data, "observers")[0]["recorder"]["records"]) < EVENTS:
            parkes.perf(server, "fill", "--topics=200", "--in-flight=200", f"--messages={EVENTS // 10}")
        newest = {"filter": "topic == fill-7 and kind == produced", "position": {"newest": None}, "limit": 1}
        message_id = call(server, data, "events", query=newest)[0]["events"][-1]["message_id"]

        rows = [[f"Over {held:,} events", "ms", f"Under {MOST_MS} ms"]]

        def timed(title: str, method: str, **arguments: object) -> None:
            replies = [call(server, data, method, **arguments) for _ in range(runs)]
            if any(reply.get("more") for reply, _ in replies):
                raise BenchError(f"{title} did not search all the events")
            took = median(milliseconds for _, milliseconds in replies)
            rows.append([title, f"{took:.1f}", verdict(took < MOST_MS)])

        for text in (template.format(id=message_id) for template in FILTERS):
            timed(f"`{text}`", "events", query={"filter": text})
        timed("trace by id", "trace", topic="fill-7", target={"id": message_id})
    return table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parkes", type=Path, default=ROOT / "target/release/parkes", help="a release build")
    parser.add_argument("--runs", type=int, default=7, help="runs to take the median of (default: 7)")
    parser.add_argument("--seconds", type=float, default=2, help="measured time of a run (default: 2)")
    parser.add_argument("--only", choices=["costs", "searches"])
    parser.add_argument("--scratch", type=Path, default=ROOT / "target", help="a folder on the disk to measure")
    args = parser.parse_args()
    parkes, scratch = Parkes(args.parkes.resolve()), args.scratch.resolve()
    if args.only != "searches":
        print(costs(parkes, scratch, args.runs, args.seconds), end="\n\n")
    if args.only != "costs":
        print(searches(parkes, scratch, args.runs))


if __name__ == "__main__":
    try:
        main()
    except BenchError as failure:
        sys.exit(str(failure))
