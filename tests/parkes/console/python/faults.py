"""Sets up the named situations, each on a topic of that name with a subscription `s`, until its input ends."""

import logging
import sys

import pulsar
from pulsar import ConsumerType

client = pulsar.Client(sys.argv[1], logger=logging.getLogger("pulsar"))
# A consumer that is collected is closed.
kept = []


def subscribe(topic, name="culprit", kind=ConsumerType.Shared, **options):
    kept.append(client.subscribe(topic, "s", consumer_name=name, consumer_type=kind, **options))
    return kept[-1]


def publish(topic, count, **options):
    producer = client.create_producer(topic)
    for number in range(count):
        producer.send_async(f"message {number}".encode(), lambda *_: None, **options)
    producer.flush()
    producer.close()


def ack_each(consumer, message):
    consumer.acknowledge(message)


def healthy(topic):
    subscribe(topic, message_listener=ack_each)
    publish(topic, 50)


def no_consumer(topic):
    subscribe(topic).close()
    publish(topic, 20)


def no_permits(topic):
    subscribe(topic, receiver_queue_size=5)
    publish(topic, 20)


def unacked_limit(topic):
    subscribe(topic, message_listener=lambda *_: None)
    publish(topic, 300)


def ack_hole(topic):
    consumer = subscribe(topic)
    publish(topic, 20)
    for message in [consumer.receive() for _ in range(20)][1:]:
        consumer.acknowledge(message)


def not_acking(topic):
    consumer = subscribe(topic)
    publish(topic, 1)
    consumer.receive()


def waiting(_):
    """Comes for the backlog that `no_consumer` leaves."""
    subscribe("no_consumer")


def key_blocked(topic):
    consumer = subscribe(topic, kind=ConsumerType.KeyShared)
    publish(topic, 3, partition_key="held")
    consumer.receive()
    subscribe(topic, "bystander", ConsumerType.KeyShared, message_listener=ack_each)


def redelivery_loop(topic):
    subscribe(topic, negative_ack_redelivery_delay_ms=100, message_listener=pulsar.Consumer.negative_acknowledge)
    publish(topic, 1)


for situation in sys.argv[2:]:
    globals()[situation](situation)
print("ready", flush=True)
sys.stdin.read()
