"""A running broker, and requests to its HTTP port."""

import json
import os
import re
import subprocess
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any

#: A proxy in the environment must not get requests for loopback.
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class BenchError(Exception):
    """A peer did not start, refused a request, or failed a run's checks."""


@dataclass(frozen=True)
class Server:
    process: "subprocess.Popen[bytes]"
    #: Parkes's data folder.
    data: Path
    port: int
    http_port: int
    first_receipt_ms: float

    def status(self, field: str) -> int:
        """A number from Linux's /proc/PID/status."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s+(\d+)", status)[0])

    def memory_mb(self, field: str) -> float:
        """`VmRSS` is now, and `VmHWM` the peak."""
        return self.status(field) * 1024 / 1e6

    def request(
        self,
        path: str,
        method: str = "GET",
        body: bytes | None = None,
        content_type: str = "application/json",
        timeout: float | None = None,
    ) -> bytes:
        headers = {"Content-Type": content_type}
        if (token := self.data / "admin.token").exists():
            headers["Authorization"] = f"Bearer {token.read_text().strip()}"
        request = urllib.request.Request(f"http://127.0.0.1:{self.http_port}/{path}", body, headers, method=method)
        try:
            with DIRECT.open(request, timeout=timeout) as reply:
                return bytes(reply.read())
        except urllib.error.HTTPError as error:
            raise BenchError(f"{method} {path}: {error.code} {error.read().decode()}") from error

    def admin(self, path: str) -> Any:
        return json.loads(self.request(f"admin/v2/{path}"))

    def create_function(
        self, name: str, config: dict[str, Any], package: Path | None = None, method: str = "POST"
    ) -> None:
        """With `PUT`, updates it."""
        parts = {'name="functionConfig"\r\nContent-Type: application/json': json.dumps(config).encode()}
        if package:
            parts[f'name="data"; filename="{package.name}"'] = package.read_bytes()
        boundary = os.urandom(16).hex()
        form = b"".join(
            f"--{boundary}\r\nContent-Disposition: form-data; {head}\r\n\r\n".encode() + content + b"\r\n"
            for head, content in parts.items()
        )
        path, content_type = f"admin/v3/functions/public/default/{name}", f"multipart/form-data; boundary={boundary}"
        self.request(path, method, form + f"--{boundary}--\r\n".encode(), content_type)
