"""What scripts, frameworks and dashboards read without an admin client."""

import os
import re

import pytest


def test_readiness_probes(admin):
    assert admin.send("GET", "clusters").read() == b'["standalone"]'
    assert admin.send("GET", "brokers/health").read() == b"ok"
    assert admin.get("/lookup/v2/topic/persistent/public/default/t")["brokerUrl"] == os.environ["PULSAR_URL"]


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("GET", "tenants/nobody", None, 404),
        ("GET", "namespaces/public/nowhere/retention", None, 404),
        ("PUT", "persistent/public/nowhere/t", None, 404),
        ("GET", "persistent/{ns}/missing/partitions", None, 404),
        ("GET", "persistent/{ns}/missing/retention", None, 404),
        ("GET", "persistent/{ns}/plain/partitioned-stats", None, 404),
        ("PUT", "persistent/{ns}/new/partitions", "3", 204),
        ("PUT", "persistent/{ns}/new/partitions", 0, 406),
        ("PUT", "persistent/{ns}/parted/partitions", 2, 409),
        ("POST", "persistent/{ns}/plain/partitions", 3, 409),
        ("PUT", "persistent/{ns}/parted", None, 409),
        ("GET", "persistent/{ns}/parted/stats", None, 404),
        ("GET", "persistent/{ns}/parted/lastMessageId", None, 404),
        ("DELETE", "persistent/{ns}/parted", None, 409),
        ("DELETE", "persistent/{ns}/plain/partitions", None, 409),
        ("DELETE", "persistent/{ns}/plain/subscription/missing", None, 404),
        ("POST", "persistent/{ns}/plain/messageTTL?messageTTL=-1", None, 412),
        ("POST", "namespaces/{ns}/backlogQuota", {"limit": "1024", "policy": "producer_exception"}, 204),
        ("POST", "namespaces/{ns}/maxProducersPerTopic", -1, 412),
    ],
)
def test_status_codes(admin, namespace, method, path, body, status):
    admin.write("PUT", f"persistent/{namespace}/plain")
    admin.write("PUT", f"persistent/{namespace}/parted/partitions", 2)
    assert admin.status(method, path.format(ns=namespace), body) == status


def test_metrics_follow_traffic(client, admin, namespace, topic):
    client.subscribe(topic, "s")
    producer = client.create_producer(topic)
    for _ in range(3):
        producer.send(b"x")
    samples = re.findall(r"^(\w+)\{(.*)\} (\S+)", admin.send("GET", "/metrics/").read().decode(), re.MULTILINE)
    ours = {name: float(value) for name, labels, value in samples if f'topic="persistent://{topic}"' in labels}
    expected = {
        "pulsar_in_messages_total": 3,
        "pulsar_producers_count": 1,
        "pulsar_consumers_count": 1,
        "pulsar_subscriptions_count": 1,
        "pulsar_msg_backlog": 3,
        "pulsar_subscription_back_log": 3,
    }
    assert {name: ours.get(name) for name in expected} == expected
    assert ours["pulsar_storage_size"] > 0
