import json
import random
import threading

from pulsar import Function, SerDe


class Describe(Function):
    def process(self, input, context):
        context.get_logger().warning("saw %s with %s", input, context.get_secret("password"))
        context.record_metric("length", len(input))
        context.put_state("last", input)
        context.publish("side", input.upper(), properties={"a": "b"}, message_conf={"partition_key": "side-key"})
        if input == "unsupported":
            context.get_pulsar_client()
        return json.dumps(
            {
                "key": context.get_message_key(),
                "properties": context.get_message_properties(),
                "eventTime": context.get_message_eventtime(),
                "topic": context.get_current_message_topic_name(),
                "entry": context.get_message_id().entry_id(),
                "function": context.get_function_name(),
                "greeting": context.get_user_config_value("greeting"),
                "secretLength": len(context.get_secret("password")),
                "last": context.get_state("last").decode(),
            }
        )


class Flaky(Function):
    """Writes, publishes, and then often fails: only the calls that return may count."""

    def process(self, input, context):
        context.incr_counter("calls", 1)
        context.publish("copies", input)
        if random.random() < 0.02:
            raise RuntimeError("bad luck")
        return context.get_counter("calls")


class FailsAtFirst(Function):
    def __init__(self):
        self.seen = set()

    def process(self, input, context):
        if input % 7 == 0 and input not in self.seen:
            self.seen.add(input)
            raise RuntimeError("not yet")
        return input


class ReadModifyWrite(Function):
    def process(self, input, context):
        count = int(context.get_state("count") or 0) + 1
        context.put_state("count", str(count))
        context.incr_counter("counter", 1)
        return count


class AcksLater(Function):
    def process(self, input, context):
        if input != "keep":
            ack = (context.get_message_id(), context.get_current_message_topic_name())
            threading.Timer(0.05, context.ack, ack).start()
        return input


class Reversed(SerDe):
    def serialize(self, input):
        return input.encode()[::-1]

    def deserialize(self, input_bytes):
        return input_bytes.decode().upper()


class Hoards(Function):
    """Grows as many values to 4 MiB as its input says."""

    mark = None

    def process(self, input, context):
        if self.mark is None:
            context.put_state("mark", b"a mark")
            self.mark = context.get_state("mark")
        for key in range(input):
            context.put_state(str(key), b"")
            context.put_state(str(key), bytes(4 << 20))
        mark = context.get_state("mark")
        assert mark == self.mark
        return "cached" if mark is self.mark else "read again"
