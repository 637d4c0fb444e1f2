import os
import re
from datetime import timedelta

import pulsar
import pytest
from pulsar import CompressionType, ConsumerType, InitialPosition, MessageId

PATIENCE_MS = 30_000


def subscribe(client, topic, **options):
    return client.subscribe(topic, "s", initial_position=InitialPosition.Earliest, **options)


def receive(consumer, count):
    return [consumer.receive(PATIENCE_MS) for _ in range(count)]


def publish(producer, count):
    payloads = [b"%d" % n for n in range(count)]
    for payload in payloads:
        producer.send_async(payload, None, partition_key=payload.decode())
    producer.flush()
    return payloads


def read_all(reader):
    payloads = []
    while reader.has_message_available():
        payloads.append(reader.read_next(PATIENCE_MS).data())
    return payloads


@pytest.mark.parametrize("codec", ["NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY"])
def test_compressed_batches_arrive_in_order(client, admin, topic, codec):
    consumer = subscribe(client, topic)
    producer = client.create_producer(
        topic, batching_enabled=True, block_if_queue_full=True, compression_type=getattr(CompressionType, codec)
    )
    sent = publish(producer, 2500)
    assert [message.data() for message in receive(consumer, 2500)] == sent
    assert sent[0] in admin.send("GET", f"persistent/{topic}/subscription/s/position/1").read()


@pytest.mark.parametrize("kind", ["Exclusive", "Failover", "Shared", "KeyShared"])
def test_each_type_drains_a_partitioned_topic(client, admin, topic, kind):
    admin.write("PUT", f"persistent/{topic}/partitions", 3)
    consumer = subscribe(client, topic, consumer_type=getattr(ConsumerType, kind))
    sent = publish(client.create_producer(topic), 60)
    messages = receive(consumer, 60)
    assert sorted(message.data() for message in messages) == sorted(sent)
    assert len({message.topic_name() for message in messages}) == 3


def test_acks_of_part_of_a_batch_are_kept(client, topic):
    options = {"consumer_type": ConsumerType.Shared, "batch_index_ack_enabled": True}
    consumer = subscribe(client, topic, **options)
    publish(client.create_producer(topic, batching_enabled=True, batching_max_publish_delay_ms=60_000), 4)
    for message in receive(consumer, 4)[::2]:
        consumer.acknowledge(message)
    consumer.close()
    assert [message.data() for message in receive(subscribe(client, topic, **options), 2)] == [b"1", b"3"]


def test_nacks_end_in_the_dead_letter_topic(client, topic):
    policy = pulsar.ConsumerDeadLetterPolicy(max_redeliver_count=1, dead_letter_topic=f"{topic}-dead")
    consumer = subscribe(
        client,
        topic,
        consumer_type=ConsumerType.Shared,
        negative_ack_redelivery_delay_ms=100,
        dead_letter_policy=policy,
    )
    client.create_producer(topic).send(b"poison")
    for count in range(2):
        message = consumer.receive(PATIENCE_MS)
        assert message.redelivery_count() == count
        consumer.negative_acknowledge(message)
    assert subscribe(client, f"{topic}-dead").receive(PATIENCE_MS).data() == b"poison"


def test_a_delayed_message_is_overtaken(client, topic):
    consumer = subscribe(client, topic, consumer_type=ConsumerType.Shared)
    producer = client.create_producer(topic)
    producer.send_async(b"later", None, deliver_after=timedelta(seconds=3))
    producer.send(b"now")
    assert [message.data() for message in receive(consumer, 2)] == [b"now", b"later"]


def test_chunks_are_reassembled(client, topic):
    payload = os.urandom(6 << 20)
    client.create_producer(topic, chunking_enabled=True).send(payload)
    assert subscribe(client, topic).receive(PATIENCE_MS).data() == payload


def test_a_reader_seeks(client, topic):
    producer = client.create_producer(topic)
    ids = [producer.send(b"%d" % n) for n in range(4)]
    reader = client.create_reader(topic, MessageId.earliest)
    assert read_all(reader) == [b"0", b"1", b"2", b"3"]
    reader.seek(ids[1])
    assert read_all(reader) == [b"2", b"3"]
    reader.seek(1)
    assert reader.read_next(PATIENCE_MS).data() == b"0"


def test_a_pattern_finds_its_topics(client, namespace):
    for name in ("a-1", "a-2", "b"):
        client.create_producer(f"{namespace}/{name}").send(name.encode())
    consumer = subscribe(client, re.compile(f"persistent://{namespace}/a-.*"))
    assert {message.data() for message in receive(consumer, 2)} == {b"a-1", b"a-2"}
    with pytest.raises(pulsar.Timeout):
        consumer.receive(300)


def test_a_terminated_topic_is_read_but_not_written(client, admin, topic):
    consumer = subscribe(client, topic)
    client.create_producer(topic).send(b"last")
    assert admin.status("POST", f"persistent/{topic}/terminate") == 200
    assert consumer.receive(PATIENCE_MS).data() == b"last"
    with pytest.raises(pulsar.TopicTerminated):
        client.create_producer(topic)


def test_an_http_service_url_works(topic):
    client = pulsar.Client(os.environ["PULSAR_ADMIN_URL"])
    client.create_producer(topic).send(b"found")
    assert read_all(client.create_reader(topic, MessageId.earliest)) == [b"found"]
    client.close()
