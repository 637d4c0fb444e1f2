"""One timed job on a running broker."""

import json
import subprocess
import time
from dataclasses import dataclass
from typing import Any

from ..peers import Parkes, Peer, run
from ..server import Server


@dataclass(frozen=True)
class Job:
    """Each call raises TimeoutError once the deadline has passed."""

    peer: Peer
    server: Server
    #: The options with which `perf` reaches the broker's TLS port.
    tls_flags: tuple[str, ...]
    topic: str
    size: int
    deadline: float

    @property
    def on_parkes(self) -> bool:
        return isinstance(self.peer, Parkes)

    @property
    def url_flag(self) -> str:
        return f"--url=pulsar://127.0.0.1:{self.server.port}"

    @property
    def topic_path(self) -> str:
        return f"admin/v2/persistent/public/default/{self.topic}"

    def time_left(self) -> float:
        if (left := self.deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return left

    def output(self, *words: object, stdin: str = "") -> str:
        command = [self.peer.parkes, "--data-dir", self.server.data, *words]
        try:
            return run(command, stdin, timeout=self.time_left())
        except subprocess.TimeoutExpired as expired:
            raise TimeoutError from expired

    def command(self, *words: object, stdin: str = "") -> float:
        """The seconds that a command takes, from launch to exit."""
        started = time.perf_counter()
        self.output(*words, stdin=stdin)
        return time.perf_counter() - started

    def report(self, *flags: object, tls: bool = False) -> Any:
        reach = self.tls_flags if tls else (self.url_flag,)
        return json.loads(self.output("perf", self.topic, *reach, "-o", "json", *flags))

    def perf(self, *flags: object, tls: bool = False) -> float:
        """The seconds from the first send until every message is confirmed and has arrived."""
        report = self.report(*flags, tls=tls)
        return max(float(side["seconds"]) for side in (report["produced"], report["consumed"]) if side)

    def request(self, path: str, method: str = "GET") -> bytes:
        return self.server.request(path, method, timeout=self.time_left())

    def get(self, path: str) -> float:
        """The seconds that an HTTP request takes."""
        started = time.perf_counter()
        self.request(path)
        return time.perf_counter() - started
