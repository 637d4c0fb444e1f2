"""The part of the `pulsar` package that functions import, for machines without pulsar-client."""

from __future__ import annotations

import importlib.util
import pickle
import re
import sys
from enum import Enum
from typing import Any

# Only text made of these can be a number, which spares other text three failed conversions.
_may_be_number = re.compile(r"[\d\s_.+\-()eEjJinfatyINFATY]+").fullmatch


class Function:
    def process(self, input: Any, context: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no process method")


class Context:
    pass


class SerDe:
    pass


class Result(Enum):
    Ok = 0


class IdentitySerDe(SerDe):
    """Pulsar's default: text that reads as a number arrives as one, and what is not UTF-8 as bytes."""

    @staticmethod
    def serialize(value: Any) -> bytes:
        kind = type(value)
        if kind is bytes:
            return value  # type: ignore[no-any-return]
        if kind is str:
            return str.encode(value)
        if kind in (int, float, complex):
            return str(value).encode()
        raise TypeError(f"the default SerDe writes str, bytes and numbers, not {kind.__name__}; encode it first")

    @staticmethod
    def deserialize(data: bytes) -> Any:
        try:
            text = data.decode()
        except UnicodeDecodeError:
            return data
        if _may_be_number(text):
            for kind in (int, float, complex):
                try:
                    return kind(text)
                except ValueError:
                    pass
        return text


class PickleSerDe(SerDe):
    serialize = staticmethod(pickle.dumps)
    deserialize = staticmethod(pickle.loads)


def __getattr__(name: str) -> Any:
    raise AttributeError(f"pulsar.{name} needs the pulsar-client package: run {sys.executable} -m pip install it")


def install() -> None:
    """Makes `serde` importable, as in Pulsar's runtime, and `pulsar` where the real one is missing."""
    for name in ("serde", "pulsar"):
        if importlib.util.find_spec(name) is None:
            sys.modules[name] = sys.modules[__name__]
