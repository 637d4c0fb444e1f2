"""Publishes numbers and consumes them with the official client until standard input closes, then checks them.

Prints a line whenever more receipts have come, so that the test knows when a broker is worth killing.
"""

import sys
import threading
import time

import pulsar

client = pulsar.Client(sys.argv[1], logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))
consumed, receipts, failures = set(), {}, []
window = threading.Semaphore(200)


def on_message(consumer, message):
    consumed.add(int(message.data()))
    consumer.acknowledge(message)


def on_receipt(number, result, message_id):
    if result != pulsar.Result.Ok:
        failures.append(result)
    receipts[number] = (message_id.ledger_id(), message_id.entry_id())
    window.release()
    if number % 500 == 0:
        print("receipts", time.time_ns(), flush=True)


client.subscribe("numbers", "s", consumer_type=pulsar.ConsumerType.Shared, message_listener=on_message)
producer = client.create_producer("numbers", producer_name="p", send_timeout_millis=0, block_if_queue_full=True)
ended = threading.Thread(target=sys.stdin.read)
ended.start()
sent = 0
while ended.is_alive():
    window.acquire()
    producer.send_async(b"%d" % sent, lambda result, message_id, number=sent: on_receipt(number, result, message_id))
    sent += 1

deadline = time.monotonic() + 120
while len(receipts) < sent or len(consumed) < sent:
    assert time.monotonic() < deadline, f"of {sent}, {len(receipts)} were receipted and {len(consumed)} consumed"
    time.sleep(0.05)
assert not failures, failures

reader = client.create_reader("numbers", pulsar.MessageId.earliest)
for number in range(sent):
    message = reader.read_next(60_000)
    stored = (message.message_id().ledger_id(), message.message_id().entry_id())
    assert int(message.data()) == number, f"{message.data()} is stored where {number} belongs"
    assert receipts[number] in (stored, (-1, -1)), f"{number} was receipted as {receipts[number]}, not {stored}"
print("checked", sent, flush=True)
client.close()
