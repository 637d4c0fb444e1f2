"""Times each job once at a size and once at ten times that, on Parkes and on Apache Pulsar."""

import argparse
import base64
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from ..peers import ROOT, Figures, Parkes, Peer, Pulsar, free_ports, parkes_binary, run
from ..report import number, table
from ..rows import UNBATCHED
from ..server import BenchError
from .items import ITEMS
from .job import Job

FACTORS = (1, 10)
UNFINISHED = "did not finish"

#: By peer, row and factor: the seconds, or why there are none.
Results = dict[tuple[str, str, int], Figures | str]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/wide", description=__doc__)
    peers = [Parkes.name, Pulsar.name]
    parser.add_argument("--rows", nargs="+", choices=list(ITEMS), default=list(ITEMS), help="default: all")
    parser.add_argument("--peers", nargs="+", choices=peers, default=peers, help="default: both")
    parser.add_argument("--parkes", type=Path, help="the binary to measure (default: cargo build --release)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--limit", type=float, default=20, help="seconds for a job (default: 20; some get more)")
    parser.add_argument("--no-warm-up", action="store_true", help="skip the JVM's warm-up; unfair to Pulsar")
    parser.add_argument("--scratch", type=Path, default=ROOT / "target", help="a folder on the disk to measure")
    return parser.parse_args()


def size_of(row: str, factor: int, scale: float) -> int:
    return max(2, round(ITEMS[row].size * scale)) * factor


def tls_setup(scratch: Path) -> tuple[list[str], tuple[str, ...]]:
    """The broker's settings for a TLS port, and the options that reach it."""
    key, certificate, port = scratch / "tls.key", scratch / "tls.pem", free_ports()[0]
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=127.0.0.1"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    run([*request.split(), *extensions.split(), "-keyout", key, "-out", certificate])
    settings = [f"brokerServicePortTls={port}", f"tlsCertificateFilePath={certificate}", f"tlsKeyFilePath={key}"]
    return settings, (f"--url=pulsar+ssl://127.0.0.1:{port}", f"--tls-trust-file={certificate}")


def encryption_settings(scratch: Path) -> list[str]:
    keys = scratch / "payload.keys"
    keys.touch(0o600)
    keys.write_bytes(base64.b64encode(os.urandom(32)))
    return ["brokerEntryPayloadProcessors=aes-256-gcm", f"payloadEncryptionKeyFile={keys}"]


def sittings(name: str, wanted: list[str]) -> Iterator[list[str]]:
    """The rows that share a broker. Parkes starts afresh for each; the JVM would lose its warm-up."""
    if name == Parkes.name:
        yield from ([row] for row in ITEMS if row in wanted)
    elif rows := [row for row, item in ITEMS.items() if row in wanted and item.on_pulsar]:
        yield rows


def sit(name: str, rows: list[str], args: argparse.Namespace, scratch: Path, results: Results) -> None:
    settings, tls_flags = tls_setup(scratch) if "tls" in rows else ([], ())
    settings += encryption_settings(scratch) if "encryption" in rows else []
    # Otherwise the row would time the second that a broker waits before it makes a consumer active.
    settings += ["activeConsumerFailoverDelayTimeMillis=0"] if "failover" in rows else []
    peer: Peer = (Parkes if name == Parkes.name else Pulsar)(args.parkes, settings)
    peer.install()
    with peer.start(scratch / name) as server:
        if peer.first_warm_up and not args.no_warm_up:
            peer.measure(server, "warm-up", UNBATCHED, peer.first_warm_up / 1.25)
        for row in rows:
            outcome: Figures | str = {}
            for factor in FACTORS:
                deadline = time.monotonic() + args.limit * ITEMS[row].patience
                job = Job(peer, server, tls_flags, f"{row}-x{factor}", size_of(row, factor, args.scale), deadline)
                try:
                    outcome = "not tried" if isinstance(outcome, str) else ITEMS[row].measure(job)
                except TimeoutError:
                    outcome = UNFINISHED
                except (BenchError, OSError) as error:
                    print(error, file=sys.stderr)
                    outcome = "failed"
                print(f"{name} {row} {job.size:,}: {outcome}", file=sys.stderr)
                results[name, row, factor] = outcome


def report(results: Results, args: argparse.Namespace) -> str:
    sides = [f"{name}, {size}" for name in ("Parkes", "Pulsar") for size in ("small ms", "large ms", "growth")]
    lines = [["Row", "Work", "Small and large", *sides, "Parkes is faster by"]]
    for row in (row for row in ITEMS if row in args.rows):
        outcomes = [results.get((name, row, factor), "") for name in (Parkes.name, Pulsar.name) for factor in FACTORS]
        titles = dict.fromkeys(title for outcome in outcomes if isinstance(outcome, dict) for title in outcome)
        sizes = " and ".join(f"{size_of(row, factor, args.scale):,}" for factor in FACTORS)
        for title in titles or [""]:
            cells = [outcome.get(title, "") if isinstance(outcome, dict) else outcome for outcome in outcomes]
            small, large, their_small, their_large = cells
            faster = ratio(their_large, large) or ratio(their_small, small)
            figures = [*side(small, large), *side(their_small, their_large), faster]
            lines.append([row, title, f"{sizes} {ITEMS[row].unit}", *figures])
    return table(lines)


def side(small: float | str, large: float | str) -> list[str]:
    return [*(cell if isinstance(cell, str) else number(cell * 1000) for cell in (small, large)), ratio(large, small)]


def ratio(above: float | str, below: float | str) -> str:
    return "" if isinstance(above, str) or isinstance(below, str) or below <= 0 else f"{above / below:.1f}x"


def main() -> int:
    args = arguments()
    args.parkes = parkes_binary(args.parkes)
    args.scratch.mkdir(parents=True, exist_ok=True)
    results: Results = {}
    for name in args.peers:
        for rows in sittings(name, args.rows):
            with tempfile.TemporaryDirectory(prefix="wide-", dir=args.scratch.resolve()) as scratch:
                try:
                    sit(name, rows, args, Path(scratch), results)
                except BenchError as error:
                    print(error, file=sys.stderr)
                    results.update({(name, row, FACTORS[0]): "failed" for row in rows})
    print(report(results, args))
    return int("failed" in results.values())


if __name__ == "__main__":
    sys.exit(main())
