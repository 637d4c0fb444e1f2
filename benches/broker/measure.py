"""Takes one peer through its rows."""

import shutil
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from .peers import Figures, Peer
from .rows import LOADS, UNBATCHED
from .server import BenchError

IDLE_SECONDS = 1.0


@dataclass(frozen=True)
class Effort:
    """How much to measure."""

    runs: int
    seconds: float
    backlog: int
    warm_up: bool


def measure(peer: Peer, rows: list[str], effort: Effort, scratch: Path) -> dict[str, Figures]:
    folder = scratch / peer.name
    results: dict[str, Figures] = {}

    def medians(row: str, runs: Iterable[Figures]) -> Figures:
        done = []
        for figures in runs:
            shown = ", ".join(f"{value:,.1f} {name}" for name, value in figures.items())
            print(f"{peer.name} {row}: {shown}", file=sys.stderr)
            done.append(figures)
        return {name: median(figures[name] for figures in done) for name in done[0]}

    if "start" in rows or "memory" in rows:
        results["start"] = medians("start", (cold_start(peer, folder) for _ in range(effort.runs)))

    if loads := [row for row in rows if row in LOADS]:
        with peer.start(folder) as server:
            if effort.warm_up and peer.first_warm_up:
                peer.measure(server, "warm-up", UNBATCHED, peer.first_warm_up / 1.25)
            for row in loads:
                if effort.warm_up and peer.next_warm_up and LOADS[row] != UNBATCHED:
                    peer.measure(server, row, LOADS[row], peer.next_warm_up / 1.25)
                runs = (peer.measure(server, row, LOADS[row], effort.seconds) for _ in range(effort.runs))
                results[row] = medians(row, runs)
            if "memory" in rows:
                results["memory"] = {"idle MB": results["start"]["idle MB"], "peak MB": server.memory_mb("VmHWM")}
        shutil.rmtree(folder)

    if "restart" in rows:
        results["restart"] = medians("restart", (restart(peer, folder, effort.backlog) for _ in range(effort.runs)))
    return results


def cold_start(peer: Peer, folder: Path) -> Figures:
    with peer.start(folder) as server:
        time.sleep(IDLE_SECONDS)
        figures = {"ms": server.first_receipt_ms, "idle MB": server.memory_mb("VmRSS")}
    shutil.rmtree(folder)
    return figures


def restart(peer: Peer, folder: Path, backlog: int) -> Figures:
    with peer.start(folder) as server:
        peer.perf(server, "backlog", "--consumers=0", "--subscription=kept", f"--messages={backlog}")
    with peer.start(folder) as server:
        kept = server.admin("persistent/public/default/backlog/stats")["subscriptions"]["kept"]["msgBacklog"]
        if kept != backlog:
            raise BenchError(f"{peer.name} has a backlog of {kept:,} after the restart, not {backlog:,}")
        figures = {"ms": server.first_receipt_ms, "MB": server.memory_mb("VmHWM"), "messages": float(backlog)}
    shutil.rmtree(folder)
    return figures
