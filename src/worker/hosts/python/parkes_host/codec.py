"""Turns payloads into values and back, through a SerDe or a schema."""

from __future__ import annotations

import importlib
import io
import json
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from . import sdk, wire
from .wire import Channel, Content, Frame, Source

DEFAULT_SERDE = "serde.IdentitySerDe"
NO_SCHEMA = -1
STRING_TYPE = 1
AVRO_TYPE = 4


def load(name: str) -> Any:
    """The object called `module.attribute`."""
    module, _, attribute = name.rpartition(".")
    if not module:
        raise ImportError(f"{name} is not of the form module.Class")
    return getattr(importlib.import_module(module), attribute)


def unchanged(value: bytes) -> bytes:
    return value


#: What the default SerDe's guess comes to, where the worker has already ruled the rest out.
GUESSED: Mapping[Content, Callable[[bytes], Any]] = {Content.BINARY: unchanged, Content.WORDS: bytes.decode}


@cache
def serde(name: str | None) -> Any:
    # A package may have a module called `serde` of its own.
    return sdk.IdentitySerDe() if name is None or name == DEFAULT_SERDE else load(name)()


class Codec:
    """The format of one input or of the output. A schema is declared to the worker under `schema_id`."""

    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]

    def __init__(self, channel: Channel, schema_id: int, spec: Mapping[str, Any], type_name: str | None) -> None:
        self._channel = channel
        self._avro: tuple[Any, dict[str, Any]] | None = None
        self.schema_id = NO_SCHEMA
        name = spec.get("schemaType") or ""
        if not name:
            self.encode = serde(spec.get("serdeClassName")).serialize
            self.decode = serde(spec.get("serdeClassName")).deserialize
        elif name.lower() in ("bytes", "none"):
            self.encode, self.decode = unchanged, unchanged
        elif name.lower() == "string":
            self.encode, self.decode = str.encode, bytes.decode
            self._declare(schema_id, STRING_TYPE, "")
        else:
            record = load(type_name) if type_name else None
            schema = _schema(name, record)
            self.encode, self.decode = schema.encode, schema.decode
            info = schema.schema_info()
            self._declare(schema_id, int(info.schema_type()), info.schema())
            if int(info.schema_type()) == AVRO_TYPE and record:
                self._avro = record, json.loads(info.schema())

    def _declare(self, schema_id: int, kind: int, definition: str) -> None:
        if kind > 0:
            self.schema_id = schema_id
            numbers = wire.INT.pack(schema_id) + wire.INT.pack(kind)
            self._channel.queue(Frame.DECLARE_SCHEMA, numbers + wire.text(definition) + wire.pairs({}))

    @property
    def guesses(self) -> bool:
        return self.decode is sdk.IdentitySerDe.deserialize

    def decoder(self, source: Source) -> Callable[[bytes], Any]:
        if self.guesses:
            return GUESSED.get(source.content, self.decode)
        # Avro can only be read with the schema it was written with.
        if self._avro is None or not source.schema_version:
            return self.decode
        reply = self._channel.ask(Frame.FETCH_SCHEMA, wire.text(source.topic) + wire.blob(source.schema_version))
        if reply.number() != AVRO_TYPE:
            return self.decode
        record, reader = self._avro
        avro = importlib.import_module("fastavro")
        schemas = [avro.parse_schema(json.loads(reply.blob() or b"") | {"name": reader["name"]})]
        schemas.append(avro.parse_schema(reader))
        return lambda data: record(**avro.schemaless_reader(io.BytesIO(data), *schemas))


def _schema(name: str, record: Any) -> Any:
    standard = {"json": "JsonSchema", "avro": "AvroSchema"}.get(name.lower())
    if standard is None:
        return load(name)(*([record] if record else []))
    if record is None:
        raise ValueError(f"schema type {name} needs a Record class: set inputTypeClassName or outputTypeClassName")
    try:
        return load(f"pulsar.schema.{standard}")(record)
    except ImportError as error:
        raise ImportError(f"schema type {name} needs the package pulsar-client[avro]") from error
