"""Loads the user's code and calls it with each batch."""

from __future__ import annotations

import importlib
import io
import json
import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from . import codec, sdk, wire
from .context import Context
from .wire import NO_RESULT, Batch, Channel, Frame, Source

WATCH_SECONDS = 0.5
LOG_LEVELS = {"WARNING": "WARN", "CRITICAL": "ERROR"}


class LogTopic(logging.Handler):
    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        level = LOG_LEVELS.get(record.levelname, record.levelname)
        self._channel.send(Frame.LOG, wire.text(level) + wire.text(self.format(record)))


def find_function(name: str) -> tuple[Any, bool]:
    """The native `process` of a module, or an SDK class; and whether it is a class."""
    module, _, attribute = name.rpartition(".")
    found = getattr(importlib.import_module(module), attribute, None) if module else None
    if found is None:
        found = importlib.import_module(name)
    if not hasattr(found, "process"):
        raise TypeError(f"{name} has no process(); className is a module with process(input), or module.Class")
    return (found, True) if isinstance(found, type) else (found.process, False)


def describe(error: BaseException) -> str:
    """The traceback, from the user's first frame on if there is one."""
    if isinstance(error, AttributeError) and isinstance(getattr(error, "obj", None), Context):
        error.args = (f"Context.{error.name} is not supported by Parkes",)
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals.get("__name__", "").startswith((__package__, "importlib")):
        trace = trace.tb_next
    return "".join(traceback.format_exception(type(error), error, trace)).rstrip()


class Host:
    def __init__(self, channel: Channel, setup: Mapping[str, Any]) -> None:
        self._channel = channel
        self._time_limit = setup["batchMillis"] / 1000
        # The size of each result of the batch so far.
        self._results: list[int] = []
        self._context = Context(channel, setup)
        self._function, self._is_class = find_function(setup["className"])
        self._output = codec.Codec(channel, 0, setup["output"], setup["outputTypeClassName"])
        self._has_output = setup["output"]["topic"] is not None
        self._inputs = {
            name: codec.Codec(channel, number, spec, setup["inputTypeClassName"])
            for number, (name, spec) in enumerate(setup["inputs"].items(), 1)
        }
        self._decoder = cache(self._find_decoder)

    def ready(self) -> bytes:
        inputs = {name: spec.schema_id for name, spec in self._inputs.items()}
        guesses = any(spec.guesses for spec in self._inputs.values())
        return json.dumps({"inputs": inputs, "output": self._output.schema_id, "guesses": guesses}).encode()

    def _find_decoder(self, source: Source) -> Callable[[bytes], Any]:
        return self._inputs[source.input].decoder(source)

    def serve(self) -> None:
        process = self._function().process if self._is_class else self._function
        threading.Thread(target=self._watch, daemon=True).start()
        while True:
            try:
                batch = Batch(self._channel.receive())
            except EOFError:
                return
            self._results = []
            self._context.begin(batch, self._results)
            self._channel.begin_batch()
            output, failure = io.BytesIO(), None
            try:
                self._call(process, batch, output.write)
            except Exception as error:  # noqa: BLE001 - whatever user code raises fails that one call
                failure = describe(error)
            self._channel.end_batch(self._results, output.getvalue(), failure)

    def _call(self, process: Callable[..., Any], batch: Batch, write: Callable[[bytes], int]) -> None:
        decoders = [self._decoder(source) for source in batch.sources]
        encode, keep, now = self._output.encode, self._results.append, time.monotonic
        payloads, context, is_class, has_output = batch.payloads, self._context, self._is_class, self._has_output
        deadline = now() + self._time_limit
        start = 0
        for source, end in zip(batch.source_indexes, batch.payload_ends):
            value = decoders[source](payloads[start:end])
            result = process(value, context) if is_class else process(value)
            keep(write(encode(result)) if result is not None and has_output else NO_RESULT)
            if now() > deadline:
                break
            start = end

    def _watch(self) -> None:
        """Reports where a slow call is, and ends the process when the worker is gone."""
        parent, main = os.getppid(), threading.main_thread().ident or 0
        results, index = self._results, 0
        while os.getppid() == parent:
            if self._channel.in_batch and results is self._results and index == len(results):
                frames = traceback.extract_stack(sys._current_frames()[main])
                calls = [at for at, frame in enumerate(frames) if frame.name == "_call" and frame.filename == __file__]
                stack = "".join(traceback.format_list(frames[calls[0] + 1 :] if calls else []))
                self._channel.send(Frame.SLOW, wire.INT.pack(index) + wire.text(stack))
            results, index = self._results, len(self._results)
            time.sleep(WATCH_SECONDS)
        os._exit(1)


def main() -> None:
    channel = Channel()
    setup = json.loads(channel.receive())
    sys.path[:0] = setup["paths"]
    sdk.install()
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    if setup["logsToTopic"]:
        logging.getLogger().addHandler(LogTopic(channel))
    try:
        host = Host(channel, setup)
        channel.send(Frame.READY, host.ready())
        if not setup["checkOnly"]:
            host.serve()
    except Exception as error:  # noqa: BLE001 - the worker shows it to the operator
        channel.send(Frame.FATAL, wire.text(describe(error)))
    # Threads that the function started must not keep the process alive.
    os._exit(0)
