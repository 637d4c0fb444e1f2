"""The frames between the worker and this host. protocol.rs describes them."""

from __future__ import annotations

import os
import socket
import struct
import threading
from array import array
from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

HEADER = struct.Struct("<IB")
INT = struct.Struct("<i")
LONG = struct.Struct("<q")
NO_RESULT = -1
ABSENT = INT.pack(-1)
DETAILS = struct.Struct("<qqiiqqqi")


class Frame(IntEnum):
    READY = 1
    FATAL = 2
    DONE = 3
    WAKE = 4
    SLOW = 5
    DECLARE_SCHEMA = 6
    FETCH_SCHEMA = 7
    PUBLISH = 8
    GET = 9
    PUT = 10
    ADD = 11
    LOG = 12
    METRIC = 13
    SETTLE = 14
    DETAILS = 15


class Content(IntEnum):
    """What the worker has found a payload to be."""

    UNKNOWN = 0
    NULL = 1
    BINARY = 2
    WORDS = 3


def blob(value: bytes | None) -> bytes:
    return ABSENT if value is None else INT.pack(len(value)) + value


def text(value: str | None) -> bytes:
    return ABSENT if value is None else blob(value.encode(errors="backslashreplace"))


def pairs(values: Mapping[str, str]) -> bytes:
    return INT.pack(len(values)) + b"".join(text(key) + text(value) for key, value in values.items())


class Fields:
    """Reads the fields of a frame in order."""

    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data = data
        self.at = at

    def take(self, size: int) -> bytes:
        self.at += size
        return self.data[self.at - size : self.at]

    def number(self, size: int = 4) -> int:
        return int.from_bytes(self.take(size), "little", signed=True)

    def column(self, count: int) -> array[int]:
        return array("i", self.take(4 * count))

    def blob(self) -> bytes | None:
        (size,) = INT.unpack_from(self.data, self.at)
        self.at += INT.size
        return None if size < 0 else self.take(size)

    def text(self) -> str | None:
        value = self.blob()
        return None if value is None else value.decode()


class Source(NamedTuple):
    """What the messages of a batch have in common."""

    topic: str
    input: str
    schema_version: bytes | None
    content: Content


class Details(NamedTuple):
    """A message's metadata, parsed only for functions that ask."""

    ledger: int
    entry: int
    partition: int
    batch_index: int
    event_time: int
    key: str | None
    ordering_key: bytes | None
    properties: dict[str, str]


class Batch:
    def __init__(self, frame: bytes) -> None:
        fields = Fields(frame)
        self.keeps_state = bool(fields.number(1))
        self.first_ticket = fields.number(8)
        self.sources = [
            Source(fields.text() or "", fields.text() or "", fields.blob(), Content(fields.number(1)))
            for _ in range(fields.number())
        ]
        count = fields.number()
        self.source_indexes = fields.column(count)
        self.payload_ends = fields.column(count)
        self.payloads = fields.blob() or b""
        self.read_details(fields)

    def read_details(self, fields: Fields) -> None:
        self._detail_starts = fields.column(fields.number())
        self._details = fields.blob() or b""
        self.has_details = bool(self._details)

    def details(self, index: int) -> Details:
        fields = Fields(self._details, self._detail_starts[index])
        ledger, entry, partition, batch_index, event_time, *_ = DETAILS.unpack(fields.take(DETAILS.size))
        _producer, key, ordering_key = fields.blob(), fields.text(), fields.blob()
        properties = {fields.text() or "": fields.text() or "" for _ in range(fields.number())}
        return Details(ledger, entry, partition, batch_index, event_time, key, ordering_key, properties)


class Channel:
    """The socket to the worker, which arrives as standard input.

    The worker takes requests only during a batch. `with channel:` waits for one, so that a function's own
    threads can use its context at any time.
    """

    def __init__(self) -> None:
        self._socket = socket.socket(fileno=os.dup(0))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._reader = self._socket.makefile("rb")
        self.queued: list[bytes] = []
        self.lock = threading.RLock()
        self._turn = threading.Condition(self.lock)
        self._waiting = 0
        self.in_batch = False

    def __enter__(self) -> None:
        self.lock.acquire()
        if not self.in_batch:
            self.await_batch()

    def __exit__(self, *_: object) -> None:
        self.lock.release()

    def await_batch(self) -> None:
        """The caller holds the lock, and the batch lasts until it lets go."""
        self._waiting += 1
        self.send(Frame.WAKE, b"")
        self._turn.wait_for(lambda: self.in_batch)
        self._waiting -= 1
        self._turn.notify_all()

    def begin_batch(self) -> None:
        with self.lock:
            self.in_batch = True
            self._turn.notify_all()
            self._turn.wait_for(lambda: not self._waiting)

    def end_batch(self, sizes: list[int], results: bytes, failure: str | None) -> None:
        head = text(failure) + struct.pack(f"<i{len(sizes)}i", len(sizes), *sizes)
        with self.lock:
            self.in_batch = False
            self.queued += HEADER.pack(1 + len(head) + len(results), Frame.DONE), head, results
            self._flush()

    def queue(self, kind: Frame, body: bytes) -> None:
        self.queued += HEADER.pack(len(body) + 1, kind), body

    def send(self, kind: Frame, body: bytes) -> None:
        with self.lock:
            self.queue(kind, body)
            self._flush()

    def _flush(self) -> None:
        self._socket.sendall(b"".join(self.queued))
        self.queued.clear()

    def ask(self, kind: Frame, body: bytes) -> Fields:
        with self:
            self.send(kind, body)
            return Fields(self.receive())

    def receive(self) -> bytes:
        """The next frame. Raises EOFError once the worker has hung up."""
        size = self._reader.read(4)
        if not size:
            raise EOFError
        return self._reader.read(INT.unpack(size)[0])
