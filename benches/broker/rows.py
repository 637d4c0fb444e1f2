"""What is measured, and the targets that the figures are held against."""

from dataclasses import dataclass, replace

from .peers import Load

UNBATCHED = Load()

#: Rows that are one load each.
LOADS = {
    "unbatched": UNBATCHED,
    "topics": replace(UNBATCHED, topics=200),
    "batched": Load(size=1024, batch=100, in_flight=5000),
    "latency": replace(UNBATCHED, in_flight=1),
    "single-acks": replace(UNBATCHED, ack_grouping_ms=0),
}

TITLES = {
    "unbatched": "100 B, unbatched, 1,000 in flight",
    "topics": "The same over 200 topics",
    "batched": "1 KiB in batches of 100, 50 batches in flight",
    "latency": "One send at a time",
    "single-acks": "Unbatched, each ack sent alone",
    "start": "Launch to first receipt, on an empty folder",
    "memory": "Resident memory",
    "restart": "Restart after kill -9 with a backlog",
}


@dataclass(frozen=True)
class Ratio:
    """Parkes must be `times` as good as `peer`."""

    row: str
    figure: str
    peer: str
    times: float


@dataclass(frozen=True)
class Limit:
    """Parkes must stay under `most`."""

    row: str
    figure: str
    most: float


RATIOS = (
    Ratio("unbatched", "messages/s", "pulsar", 10),
    Ratio("unbatched", "messages/s", "pulsar-lite", 2),
    Ratio("unbatched", "messages/s", "jetstream", 2),
    Ratio("topics", "messages/s", "pulsar", 10),
    Ratio("batched", "MB/s", "pulsar", 2),
    Ratio("batched", "MB/s", "pulsar-lite", 2),
    Ratio("latency", "p50 µs", "pulsar", 2),
    Ratio("latency", "p99 µs", "pulsar", 2),
    Ratio("start", "ms", "pulsar", 100),
    Ratio("memory", "idle MB", "pulsar", 30),
    Ratio("memory", "peak MB", "pulsar", 20),
)

LIMITS = (Limit("restart", "ms", 1000), Limit("restart", "MB", 100))


def rows_of(peer: str, wanted: list[str]) -> list[str]:
    """The rows to run on `peer`: those it has a target in, and the loads that they are derived from."""
    rows = {row for row in wanted if peer == "parkes" or any(r.row == row and r.peer == peer for r in RATIOS)}
    if "single-acks" in wanted and peer in ("parkes", "pulsar"):
        rows |= {"single-acks", "unbatched"}
    if "memory" in rows:
        rows |= {"unbatched", "batched"}
    return [row for row in TITLES if row in rows]
