"""Traffic from the official client: clients.py URL SCENARIO [ARGUMENT]..."""

import signal
import sys

import pulsar
from pulsar.schema import AvroSchema, Integer, Record, String

PATIENCE_MS = 60_000

# The client retries some failures for ever, and by itself would log to standard output.
signal.alarm(300)
client = pulsar.Client(sys.argv[1], logger=pulsar.FileLogger(pulsar.LoggerLevel.Error, "/dev/stderr"))


def subscribe(topic, name, kind=pulsar.ConsumerType.Shared, **options):
    return client.subscribe(
        topic, name, consumer_type=kind, initial_position=pulsar.InitialPosition.Earliest, **options
    )


def send_many(producer, count, flush_every):
    failures = []

    def note(result, _):
        if result != pulsar.Result.Ok:
            failures.append(result)

    for number in range(count):
        producer.send_async(b"%d" % number, note)
        if number % flush_every == flush_every - 1:
            producer.flush()
    producer.flush()
    assert not failures, failures[0]


def flood(topic, count):
    """Unbatched messages, in at least one run for each hundred."""
    send_many(client.create_producer(topic, block_if_queue_full=True), int(count), 100)


def round_trip(topic, count):
    """Half the messages are batched. One subscription acks each of them, and one acks cumulatively."""
    count = int(count)
    each = subscribe(topic, "each")
    cumulative = subscribe(topic, "cumulative", pulsar.ConsumerType.Exclusive)
    for batching, share in [(False, count // 2), (True, count - count // 2)]:
        producer = client.create_producer(
            topic, batching_enabled=batching, batching_max_messages=64, block_if_queue_full=True
        )
        send_many(producer, share, 1000)
    for number in range(count):
        each.acknowledge(each.receive(PATIENCE_MS))
        message = cumulative.receive(PATIENCE_MS)
        if number % 333 == 0 or number == count - 1:
            cumulative.acknowledge_cumulative(message)
    each.close()
    cumulative.close()


def holes(topic, count):
    """Of each two batches of three, acks the first, and one message of the second."""
    consumer = subscribe(topic, "holes", batch_index_ack_enabled=True)
    producer = client.create_producer(topic, batching_enabled=True, batching_max_publish_delay_ms=PATIENCE_MS)
    send_many(producer, int(count), 3)
    for number in range(int(count)):
        message = consumer.receive(PATIENCE_MS)
        if number % 6 < 4:
            consumer.acknowledge(message)
    consumer.close()


def send(topic, *words):
    """Each word is a payload, and with a prefix its key and a property. Prints the ids."""
    producer = client.create_producer(topic, properties={"team": "checkout"})
    for word in words:
        sent = producer.send(word.encode(), partition_key=f"key-{word}", properties={"note": f"property-{word}"})
        print(f"{sent.ledger_id()}:{sent.entry_id()}")


def batch(topic, *words):
    producer = client.create_producer(topic, batching_enabled=True, batching_max_publish_delay_ms=PATIENCE_MS)
    for word in words:
        producer.send_async(word.encode(), None, partition_key=word)
    producer.flush()


def receive(topic, subscription, count):
    consumer = subscribe(topic, subscription)
    for _ in range(int(count)):
        message = consumer.receive(PATIENCE_MS)
        print(message.data().decode())
        consumer.acknowledge(message)
    consumer.close()


def dead_letter(topic, name):
    """Acks `good`, and refuses `bad` until it is dead-lettered."""
    dead = subscribe(name, "morgue")
    policy = pulsar.ConsumerDeadLetterPolicy(max_redeliver_count=1, dead_letter_topic=name)
    consumer = subscribe(topic, "work", dead_letter_policy=policy, negative_ack_redelivery_delay_ms=100)
    send(topic, "good", "bad")
    for _ in range(3):
        message = consumer.receive(PATIENCE_MS)
        (consumer.acknowledge if message.data() == b"good" else consumer.negative_acknowledge)(message)
    assert dead.receive(PATIENCE_MS).data() == b"bad"
    dead.close()
    print("dead", flush=True)
    # The consumer acks the original in its own time.
    sys.stdin.read()


class Score(Record):
    player = String()
    points = Integer()


def scores(topic):
    """One compressed batch of three Avro records, of which only the second is acked."""
    schema = AvroSchema(Score)
    consumer = subscribe(topic, "board", schema=schema, batch_index_ack_enabled=True)
    producer = client.create_producer(
        topic,
        schema=schema,
        compression_type=pulsar.CompressionType.ZSTD,
        batching_enabled=True,
        batching_max_publish_delay_ms=PATIENCE_MS,
    )
    for points, player in enumerate(["ann", "bob", "cy"]):
        producer.send_async(Score(player=player, points=points), None, partition_key=player)
    producer.flush()
    consumer.acknowledge([consumer.receive(PATIENCE_MS) for _ in range(3)][1])
    consumer.close()


def duplicate(topic):
    for _ in range(2):
        producer = client.create_producer(topic, producer_name="once")
        producer.send(b"x", sequence_id=7)
        producer.close()


def pipeline(topic, *words):
    """Sends them all before it waits for a receipt."""
    producer = client.create_producer(topic)
    for word in words:
        producer.send_async(word.encode(), None)
    producer.flush()


globals()[sys.argv[2]](*sys.argv[3:])
client.close()
