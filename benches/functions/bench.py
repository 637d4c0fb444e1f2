"""The Python functions under test; run as a program, the bare client loop that they are compared with."""

import importlib
import sys
from typing import Any


class Pass:
    def process(self, input: Any, context: Any) -> Any:
        return input


class Count:
    def process(self, input: Any, context: Any) -> Any:
        context.incr_counter(str(input[-1]), 1)
        return input


def loop(url: str, source: str, target: str) -> None:
    pulsar = importlib.import_module("pulsar")
    client = pulsar.Client(url)
    consumer = client.subscribe(source, target, consumer_type=pulsar.ConsumerType.Shared)
    producer = client.create_producer(target, batching_enabled=True, block_if_queue_full=True)
    while True:
        message = consumer.receive()
        producer.send_async(message.data(), None)
        consumer.acknowledge(message)


if __name__ == "__main__":
    loop(*sys.argv[1:])
