"""Runs Parkes and its peers one after the other under the same load, and prints the ratios."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from .measure import Effort, measure
from .peers import PEERS, ROOT, parkes_binary
from .report import Results, report
from .rows import TITLES, rows_of
from .server import BenchError


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=list(TITLES), default=list(TITLES), help="default: all")
    parser.add_argument("--peers", nargs="+", choices=list(PEERS), default=list(PEERS), help="default: all")
    parser.add_argument("--parkes", type=Path, help="the binary to measure (default: cargo build --release)")
    parser.add_argument("--runs", type=int, default=3, help="runs to take the median of (default: 3)")
    parser.add_argument("--seconds", type=float, default=4, help="measured time of a run (default: 4)")
    parser.add_argument("--backlog", type=int, default=10_000_000, help="messages in the restart row")
    parser.add_argument("--no-warm-up", action="store_true", help="skip the JVM's warm-up; unfair to Pulsar")
    parser.add_argument("--install", action="store_true", help="install the peers and stop")
    parser.add_argument("--scratch", type=Path, default=ROOT / "target", help="a folder on the disk to measure")
    parser.add_argument("--json", type=Path, help="also write every median to this file")
    return parser.parse_args()


def main() -> int:
    args = arguments()
    parkes = parkes_binary(args.parkes)
    peers = [PEERS[name](parkes) for name in args.peers if rows_of(name, args.rows)]
    for peer in peers:
        print(f"installing {peer.name}", file=sys.stderr)
        peer.install()
    if args.install:
        return 0

    effort = Effort(args.runs, args.seconds, args.backlog, not args.no_warm_up)
    results: Results = {}
    args.scratch.mkdir(parents=True, exist_ok=True)
    for peer in peers:
        with tempfile.TemporaryDirectory(prefix="bench-", dir=args.scratch.resolve()) as scratch:
            try:
                results[peer.name] = measure(peer, rows_of(peer.name, args.rows), effort, Path(scratch))
            except BenchError as error:
                print(f"{peer.name} is left out: {error}", file=sys.stderr)
    print(report(results, args.rows))
    if args.json:
        args.json.write_text(json.dumps(results, indent=2, ensure_ascii=False) + "\n")
    return 0 if len(results) == len(peers) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as failure:
        sys.exit(str(failure))
