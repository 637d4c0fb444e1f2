#!/usr/bin/env python3
"""Measures what the recorder costs the broker, and how fast a million events are searched."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from broker.peers import ROOT, Load, Parkes
from broker.report import table, verdict
from broker.server import BenchError, Server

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
def serving(binary: Path, scratch: Path, capacity: int | None = None) -> Iterator[Server]:
    settings = [] if capacity is None else [f"eventRecorderCapacity={capacity}"]
    with (
        tempfile.TemporaryDirectory(prefix="bench-", dir=scratch) as folder,
        Parkes(binary, settings).start(Path(folder)) as server,
    ):
        yield server


def rate(parkes: Parkes, scratch: Path, load: Load, seconds: float, *, watched: bool) -> float:
    with serving(parkes.parkes, scratch, None if watched else 0) as server:
        if not watched:
            return parkes.measure(server, "load", load, seconds)["messages/s"]
        command = [str(parkes.parkes), "events", "--data-dir", str(server.data), "--follow", "--filter", FOLLOWED]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as follower:
            try:
                figures = parkes.measure(server, "load", load, seconds)
                if follower.poll() is not None:
                    raise BenchError("parkes events --follow ended early")
                return figures["messages/s"]
            finally:
                follower.kill()


def costs(parkes: Parkes, scratch: Path, pairs: int, seconds: float) -> str:
    rows = [["Load", "Recorder off, messages/s", "On and followed", "Share (quartiles)", f"At least {LEAST_SHARE:.0%}"]]
    for title, load in LOADS.items():
        rates: dict[bool, list[float]] = {False: [], True: []}
        for pair in range(pairs):
            # Each goes first in turn, so that drift favours neither.
            for watched in (pair % 2 == 0, pair % 2 == 1):
                rates[watched].append(rate(parkes, scratch, load, seconds, watched=watched))
            print(f"{title}: off {rates[False][-1]:,.0f}, on {rates[True][-1]:,.0f}", file=sys.stderr)
        low, share, high = quantiles(on / off for off, on in zip(rates[False], rates[True]))
        medians = [f"{median(side):,.0f}" for side in rates.values()]
        rows.append([title, *medians, f"{share:.1%} ({low:.0%} to {high:.0%})", verdict(share >= LEAST_SHARE)])
    return table(rows)


def call(server: Server, method: str, **arguments: object) -> tuple[Any, float]:
    """The reply, and the milliseconds that it took."""
    started = time.perf_counter()
    reply = server.request(f"parkes/v1/traffic/{method}", "POST", json.dumps(arguments).encode())
    return json.loads(reply), (time.perf_counter() - started) * 1000


def searches(parkes: Parkes, scratch: Path, runs: int) -> str:
    with serving(parkes.parkes, scratch, 3 * EVENTS) as server:
        # With no more in flight than there are topics, most events are of one message.
        while (held := call(server, "observers")[0]["recorder"]["records"]) < EVENTS:
            parkes.perf(server, "fill", "--topics=200", "--in-flight=200", f"--messages={EVENTS // 10}")
        newest = {"filter": "topic == fill-7 and kind == produced", "position": {"newest": None}, "limit": 1}
        message_id = call(server, "events", query=newest)[0]["events"][-1]["message_id"]

        rows = [[f"Over {held:,} events", "ms", f"Under {MOST_MS} ms"]]

        def timed(title: str, method: str, **arguments: object) -> None:
            replies = [call(server, method, **arguments) for _ in range(runs)]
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
    parser.add_argument("--runs", type=int, default=21, help="runs, or pairs of them, for a median (default: 21)")
    parser.add_argument("--seconds", type=float, default=1, help="measured time of a run (default: 1)")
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
