"""Installs, starts, loads and stops each broker."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .server import BenchError, Server

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "parkes-bench"
START_TIMEOUT_SECONDS = 120
DOCTOR_HAS_FINDINGS = 3

Figures = dict[str, float]


@dataclass(frozen=True)
class Load:
    """One shape of traffic, produced and consumed at once."""

    size: int = 100
    batch: int = 1
    in_flight: int = 1000
    topics: int = 1
    ack_grouping_ms: int = 100


def run(
    command: Sequence[object], stdin: str = "", env: dict[str, str] | None = None, timeout: float | None = None
) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, input=stdin, capture_output=True, text=True, env=env, timeout=timeout, check=False)
    if done.returncode not in (0, DOCTOR_HAS_FINDINGS if "doctor" in words else 0):
        raise BenchError(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def parkes_binary(given: Path | None) -> Path:
    if given is None:
        subprocess.run(["cargo", "build", "--release", "--bin", "parkes"], cwd=ROOT, check=True)
    return (given or ROOT / "target/release/parkes").resolve()


def free_ports() -> tuple[int, int]:
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


class Peer(ABC):
    """A broker that speaks Pulsar's protocol, unless a subclass says otherwise."""

    name: str
    #: Seconds of load before the first measurement, and before each further kind of load.
    first_warm_up = 0.0
    next_warm_up = 0.0

    def __init__(self, parkes: Path, settings: Sequence[str] = ()) -> None:
        self.parkes = parkes
        #: Lines of broker.conf, for Parkes and Pulsar.
        self.settings = settings

    @abstractmethod
    def install(self) -> None: ...

    @abstractmethod
    def command(self, folder: Path, port: int, http_port: int) -> Sequence[object]: ...

    def send_one(self, port: int) -> None:
        run([self.parkes, "produce", "first", "--url", f"pulsar://127.0.0.1:{port}", "--timeout", "250ms"], "x\n")

    def perf(self, server: Server, topic: str, *flags: object) -> Any:
        url = f"pulsar://127.0.0.1:{server.port}"
        return json.loads(run([self.parkes, "perf", topic, "--url", url, "-o", "json", *flags]))

    def measure(self, server: Server, topic: str, load: Load, seconds: float) -> Figures:
        report = self.perf(
            server,
            topic,
            f"--size={load.size}",
            f"--batch={load.batch}",
            f"--in-flight={load.in_flight}",
            f"--topics={load.topics}",
            f"--ack-grouping-time={load.ack_grouping_ms}",
            f"--duration={seconds * 1000:.0f}ms",
            f"--warm-up={seconds * 250:.0f}ms",
        )
        produced, consumed = report["produced"], report["consumed"]
        # A broker that confirms faster than it delivers is only piling up a backlog.
        return {
            "messages/s": min(produced["messages_per_second"], consumed["messages_per_second"]),
            "MB/s": min(produced["megabytes_per_second"], consumed["megabytes_per_second"]),
            "p50 µs": produced["latency_us"]["p50"],
            "p99 µs": produced["latency_us"]["p99"],
            "generator cores": report["cpu_cores"],
        }

    @contextmanager
    def start(self, folder: Path) -> Iterator[Server]:
        """Runs the broker on `folder` until the block ends, then kills it as `kill -9` does."""
        folder.mkdir(parents=True, exist_ok=True)
        port, http_port = free_ports()
        command = [str(word) for word in self.command(folder, port, http_port)]
        with (folder / "output.log").open("ab") as log:
            launched = time.monotonic()
            process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            while not self._confirms(port):
                if process.poll() is not None or time.monotonic() - launched > START_TIMEOUT_SECONDS:
                    raise BenchError(f"{self.name} did not start:\n{(folder / 'output.log').read_text()[-4000:]}")
                time.sleep(0.001)
            yield Server(process, folder / "data", port, http_port, (time.monotonic() - launched) * 1000)
        finally:
            process.kill()
            process.wait()

    def _confirms(self, port: int) -> bool:
        try:
            socket.create_connection(("127.0.0.1", port)).close()
            self.send_one(port)
        except (OSError, BenchError):
            return False
        return True


class Parkes(Peer):
    name = "parkes"

    def install(self) -> None:
        run([self.parkes, "--version"])

    def command(self, folder: Path, port: int, http_port: int) -> Sequence[object]:
        if self.settings:
            (folder / "data/conf").mkdir(parents=True, exist_ok=True)
            (folder / "data/conf/broker.conf").write_text("\n".join(self.settings))
        return [self.parkes, "serve", "--data-dir", folder / "data", "--port", port, "--http-port", http_port]


class Pulsar(Peer):
    name = "pulsar"
    first_warm_up = 25.0
    next_warm_up = 5.0

    def install(self) -> None:
        run([ROOT / "tests/pulsar/jars"])

    def command(self, folder: Path, port: int, http_port: int) -> Sequence[object]:
        ports = [f"brokerServicePort={port}", f"webServicePort={http_port}"]
        return [ROOT / "tests/pulsar/run", folder, *ports, *self.settings]


class PulsarLite(Peer):
    name = "pulsar-lite"
    version = "0.2.0"
    home = CACHE / f"pulsar-lite-{version}"
    binary = home / "pulsar_lite/bin/pulsar-lite"

    def install(self) -> None:
        if not self.binary.exists():
            package = f"pulsar-lite=={self.version}"
            run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", self.home, package])

    def command(self, folder: Path, port: int, http_port: int) -> Sequence[object]:
        return [self.binary, "--addr", f"127.0.0.1:{port}", "--db-path", folder / "data", "--log-level", "warn"]


class JetStream(Peer):
    """NATS JetStream with its defaults, which never fsync a message, under its own load generator."""

    name = "jetstream"
    home = CACHE / "nats-2.15.3"
    packages = (
        ("nats-server", "github.com/nats-io/nats-server/v2@v2.15.3"),
        ("nats", "github.com/nats-io/natscli/nats@v0.5.0"),
    )
    #: Its generator takes a count, not a time; this many messages last about a second.
    messages_per_second = 100_000

    def install(self) -> None:
        for binary, package in self.packages:
            if not (self.home / binary).exists():
                run(["go", "install", package], env={**os.environ, "GOBIN": str(self.home)})

    def command(self, folder: Path, port: int, http_port: int) -> Sequence[object]:
        return [self.home / "nats-server", "--addr", "127.0.0.1", "--port", port, "--jetstream", "--store_dir", folder]

    def _bench(self, port: int, *words: object) -> list[str]:
        server = f"--server=nats://127.0.0.1:{port}"
        return [str(word) for word in (self.home / "nats", "--no-context", server, "bench", "js", *words)]

    def send_one(self, port: int) -> None:
        run(self._bench(port, "pub", "sync", "bench", "--create", "--purge", "--msgs=1", "--no-progress"))

    def measure(self, server: Server, topic: str, load: Load, seconds: float) -> Figures:
        self.send_one(server.port)
        flags = [f"--msgs={int(seconds * self.messages_per_second)}", f"--size={load.size}", "--no-progress"]
        flags.append(f"--batch={load.in_flight}")
        consume = self._bench(server.port, "consume", *flags)
        with subprocess.Popen(consume, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as consumer:
            try:
                output = run(self._bench(server.port, "pub", "async", "bench", *flags))
                output += consumer.communicate(timeout=120)[0]
            finally:
                consumer.kill()
        rates = [float(rate.replace(",", "")) for rate in re.findall(r"([\d,]+) msgs/sec", output)]
        if len(rates) != 2:
            raise BenchError(f"nats bench did not report two rates:\n{output}")
        return {"messages/s": min(rates)}


PEERS: dict[str, type[Peer]] = {peer.name: peer for peer in (Parkes, Pulsar, PulsarLite, JetStream)}
