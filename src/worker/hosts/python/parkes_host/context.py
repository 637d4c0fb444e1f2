"""The context that SDK functions are given."""

from __future__ import annotations

import importlib
import logging
import struct
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from . import codec, wire
from .wire import Batch, Channel, Frame

COUNTER = struct.Struct(">q")
#: A whole frame but for its key.
ADD = struct.Struct("<IBiqi")
ADD_KIND, ADD_SIZE, pack_add = int(Frame.ADD), ADD.size - 4, ADD.pack
PUBLISH = struct.Struct("<i?iqq")
MAX_CACHED_BYTES = 32 << 20
CACHE_ENTRY_BYTES = 200


@dataclass(frozen=True, order=True)
class MessageId:
    _ledger: int
    _entry: int
    _batch_index: int
    _partition: int
    ticket: int = field(compare=False)

    def ledger_id(self) -> int:
        return self._ledger

    def entry_id(self) -> int:
        return self._entry

    def batch_index(self) -> int:
        return self._batch_index

    def partition(self) -> int:
        return self._partition

    def serialize(self) -> bytes:
        real = codec.load("pulsar.MessageId")(self._partition, self._ledger, self._entry, self._batch_index)
        return bytes(real.serialize())

    def __str__(self) -> str:
        return f"({self._ledger},{self._entry},{self._partition},{self._batch_index})"


class Context:
    """It has no `__getattr__`, which would slow down every use of it. The host words that error instead."""

    def __init__(self, channel: Channel, setup: Mapping[str, Any]) -> None:
        self._channel = channel
        self._setup = setup
        self._batch: Batch | None = None
        self._results: list[int] = []
        # State as this instance last saw it, own writes included. The worker says when it is stale.
        self._state: dict[str, bytes | None] = {}
        self._state_bytes = 0
        self._warned_of_compression = False

    def begin(self, batch: Batch, results: list[int]) -> None:
        """The length of `results` is the index of the call in progress."""
        self._batch, self._results = batch, results
        if not batch.keeps_state or self._state_bytes > MAX_CACHED_BYTES:
            self._state.clear()
            self._state_bytes = 0

    def _current(self) -> tuple[Batch, int]:
        if self._batch is None or len(self._results) >= len(self._batch.source_indexes):
            raise RuntimeError("there is no current message outside process()")
        return self._batch, len(self._results)

    def _details(self) -> wire.Details:
        batch, index = self._current()
        if not batch.has_details:
            with self._channel:
                batch, index = self._current()
                batch.read_details(self._channel.ask(Frame.DETAILS, b""))
        return batch.details(index)

    def get_message_id(self) -> MessageId:
        details = self._details()
        batch, index = self._current()
        ticket = batch.first_ticket + index
        return MessageId(details.ledger, details.entry, details.batch_index, details.partition, ticket)

    def get_message_key(self) -> str:
        return self._details().key or ""

    get_partition_key = get_message_key

    def get_ordering_key(self) -> str:
        return (self._details().ordering_key or b"").decode()

    def get_message_eventtime(self) -> int:
        return self._details().event_time

    def get_message_properties(self) -> dict[str, str]:
        return self._details().properties

    def get_current_message_topic_name(self) -> str:
        batch, index = self._current()
        return batch.sources[batch.source_indexes[index]].topic

    def get_function_tenant(self) -> Any:
        return self._setup["tenant"]

    def get_function_namespace(self) -> Any:
        return self._setup["namespace"]

    def get_function_name(self) -> Any:
        return self._setup["name"]

    def get_function_id(self) -> Any:
        return self._setup["id"]

    def get_function_version(self) -> Any:
        return self._setup["version"]

    def get_instance_id(self) -> Any:
        return self._setup["instance"]

    def get_logger(self) -> logging.Logger:
        return logging.getLogger()

    def get_user_config_value(self, key: str) -> Any:
        return self._setup["userConfig"].get(key)

    def get_user_config_map(self) -> Any:
        return self._setup["userConfig"]

    def get_secret(self, secret_name: str) -> Any:
        return self._setup["secrets"].get(secret_name)

    def get_input_topics(self) -> list[str]:
        return list(self._setup["inputs"])

    def get_output_topic(self) -> Any:
        return self._setup["output"]["topic"] or ""

    def get_output_serde_class_name(self) -> Any:
        return self._setup["output"]["serdeClassName"] or ""

    def record_metric(self, metric_name: str, metric_value: float) -> None:
        with self._channel:
            self._channel.queue(Frame.METRIC, wire.text(metric_name) + struct.pack("<d", metric_value))

    def ack(self, msgid: MessageId, topic: str) -> None:
        with self._channel:
            self._channel.queue(Frame.SETTLE, wire.LONG.pack(msgid.ticket) + b"\1")

    def publish(
        self,
        topic_name: str,
        message: Any,
        serde_class_name: str = codec.DEFAULT_SERDE,
        properties: Mapping[str, str] | None = None,
        compression_type: Any = None,
        callback: Callable[[Any, None], None] | None = None,
        message_conf: Mapping[str, Any] | None = None,
    ) -> None:
        if compression_type is not None and not self._warned_of_compression:
            self._warned_of_compression = True
            self.get_logger().warning("publish() uses the function's compressionType, not its compression_type")
        conf = dict(message_conf or {})
        own_properties = conf.pop("properties", None)
        key, ordering_key = conf.pop("partition_key", None), conf.pop("ordering_key", None)
        event_time, deliver_at = conf.pop("event_timestamp", None), conf.pop("deliver_at", None)
        if delay := conf.pop("deliver_after", None):
            deliver_at = round((time.time() + delay.total_seconds()) * 1000)
        if unsupported := [name for name, value in conf.items() if value not in (None, False)]:
            raise NotImplementedError(f"message_conf {', '.join(unsupported)} is not supported by Parkes")
        body = wire.text(topic_name) + wire.text(key) + wire.text(ordering_key)
        body += wire.pairs(properties or own_properties or {})
        body += wire.blob(bytes(memoryview(codec.serde(serde_class_name).serialize(message))))
        with self._channel:
            numbers = PUBLISH.pack(len(self._results), False, codec.NO_SCHEMA, event_time or 0, deliver_at or 0)
            self._channel.queue(Frame.PUBLISH, numbers + body)
        if callback:
            callback(importlib.import_module("pulsar").Result.Ok, None)

    def _remember(self, key: str, value: bytes | None) -> None:
        if key not in self._state:
            self._state_bytes += CACHE_ENTRY_BYTES + len(key)
        self._state_bytes += len(value or b"") - len(self._state.get(key) or b"")
        self._state[key] = value

    def _get(self, key: str) -> bytes | None:
        channel = self._channel
        with channel.lock:
            if not channel.in_batch:
                channel.await_batch()
            if key not in self._state:
                self._remember(key, channel.ask(Frame.GET, wire.INT.pack(len(self._results)) + wire.text(key)).blob())
            return self._state[key]

    def _put(self, key: str, value: bytes | None) -> None:
        with self._channel:
            self._channel.queue(Frame.PUT, wire.INT.pack(len(self._results)) + wire.text(key) + wire.blob(value))
            self._remember(key, value)

    def incr_counter(self, key: str, amount: int) -> None:
        # Often called for every message, so it takes the lock by hand, which costs half as much as `with`.
        name, channel = key.encode(), self._channel
        size = len(name)
        channel.lock.acquire()
        try:
            if not channel.in_batch:
                channel.await_batch()
            head = pack_add(ADD_SIZE + size, ADD_KIND, len(self._results), amount, size)
            if key in self._state:
                self._state[key] = COUNTER.pack((_counter(key, self._state[key]) or 0) + amount)
            channel.queued += head, name
        finally:
            channel.lock.release()

    def get_counter(self, key: str) -> int | None:
        return _counter(key, self._get(key))

    def del_counter(self, key: str) -> None:
        self._put(key, None)

    def put_state(self, key: str, value: str | bytes) -> None:
        self._put(key, value.encode() if isinstance(value, str) else bytes(memoryview(value)))

    def get_state(self, key: str) -> bytes | None:
        return self._get(key)


def _counter(key: str, value: bytes | None) -> int | None:
    if value is None:
        return None
    if len(value) != COUNTER.size:
        raise TypeError(f"state {key!r} is not a counter")
    return int(COUNTER.unpack(value)[0])
