import json
from pathlib import Path

import pulsar
import pytest
from pulsar.schema import AvroSchema, Integer, JsonSchema, Record, String, StringSchema

CHANGES = [json.loads(line) for line in (Path(__file__).parents[1] / "avro-changes.jsonl").read_text().splitlines()]


class Score(Record):
    player = String()
    points = Integer()


@pytest.mark.parametrize("kind", [AvroSchema, JsonSchema])
def test_records_round_trip(client, topic, kind):
    consumer = client.subscribe(topic, "s", schema=kind(Score))
    client.create_producer(topic, schema=kind(Score)).send(Score(player="ann", points=3))
    assert consumer.receive(30_000).value() == Score(player="ann", points=3)
    with pytest.raises(pulsar.IncompatibleSchema):
        client.create_producer(topic, schema=StringSchema())


def test_avro_changes_get_the_recorded_verdicts(admin, namespace):
    admin.write("PUT", f"namespaces/{namespace}/schemaCompatibilityStrategy", "BACKWARD")

    def verdict(number, case):
        for definition in (case["old"], case["new"]):
            body = {"type": "AVRO", "schema": json.dumps(definition), "properties": {}}
            reply = admin.send("POST", f"schemas/{namespace}/t{number}/schema", body)
        if reply.status == 200:
            return ["same", "compatible"][json.load(reply)["version"]["version"]]
        return {409: "incompatible", 422: "invalid"}[reply.status]

    verdicts = {case["change"]: verdict(number, case) for number, case in enumerate(CHANGES)}
    assert verdicts == {case["change"]: case["backward"] for case in CHANGES}
