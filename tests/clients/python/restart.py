"""What must outlive a restart. ../run runs `test_before`, restarts the broker, and runs `test_after`."""

import pulsar
import pytest
from pulsar.schema import StringSchema

NAMESPACE = "public/restart"
TOPIC = f"{NAMESPACE}/t"


def connect(client):
    consumer = client.subscribe(TOPIC, "s", consumer_type=pulsar.ConsumerType.Shared, schema=StringSchema())
    return client.create_producer(TOPIC, producer_name="p", schema=StringSchema()), consumer


def test_before(client, admin):
    admin.write("PUT", f"namespaces/{NAMESPACE}")
    admin.write("POST", f"namespaces/{NAMESPACE}/deduplication", True)
    admin.write("PUT", f"persistent/{NAMESPACE}/parted/partitions", 3)
    producer, consumer = connect(client)
    for n in range(200):
        producer.send(str(n))
        message = consumer.receive(30_000)
        if n % 2:
            consumer.acknowledge(message)
    consumer.close()


def test_after(client, admin):
    assert admin.get(f"persistent/{NAMESPACE}/parted/partitions")["partitions"] == 3
    assert admin.get(f"schemas/{TOPIC}/schema")["type"] == "STRING"
    producer, consumer = connect(client)
    assert producer.last_sequence_id() == 199
    producer.send("repeat", sequence_id=199)
    assert [consumer.receive(30_000).value() for _ in range(100)] == [str(n) for n in range(0, 200, 2)]
    with pytest.raises(pulsar.Timeout):
        consumer.receive(500)
