"""For each line `TOPIC CODEC MODE HASHING COUNT` of standard input, copies TOPIC-out to TOPIC-back."""

import sys

import pulsar

CODECS = {name.upper(): codec for name, codec in pulsar.CompressionType.__members__.items()}

client = pulsar.Client(sys.argv[1], logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))
for line in sys.stdin:
    topic, codec, mode, _, count = line.split()
    consumer = client.subscribe(f"{topic}-out", "echo", initial_position=pulsar.InitialPosition.Earliest)
    producer = client.create_producer(
        f"{topic}-back",
        compression_type=CODECS[codec],
        batching_enabled=mode == "batched",
        chunking_enabled=mode == "chunked",
    )
    for _ in range(int(count)):
        message = consumer.receive(timeout_millis=60_000)
        producer.send_async(
            message.data(),
            lambda *_: None,
            partition_key=message.partition_key(),
            properties=message.properties(),
            event_timestamp=message.event_timestamp(),
        )
    producer.flush()
client.close()
