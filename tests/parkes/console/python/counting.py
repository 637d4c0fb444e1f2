"""Publishes numbered messages until its input ends, and checks that each output topic gets them once, in order."""

import logging
import sys
import threading

import pulsar

url, source, *outputs = sys.argv[1:]
client = pulsar.Client(url, logger=logging.getLogger("pulsar"))
received = {topic: [] for topic in outputs}
arrived = threading.Condition()


def take(consumer, message):
    consumer.acknowledge(message)
    with arrived:
        received[message.topic_name().rsplit("/", 1)[1]].append(int(message.data()))
        arrived.notify()


consumers = [client.subscribe(topic, "checker", message_listener=take) for topic in outputs]
producer = client.create_producer(source)
waiting = threading.Thread(target=sys.stdin.read)
waiting.start()
print("ready", flush=True)

sent = 0
while waiting.is_alive():
    producer.send(str(sent).encode())
    sent += 1

with arrived:
    arrived.wait_for(lambda: all(numbers[-1:] == [sent - 1] for numbers in received.values()), timeout=60)
wrong = [topic for topic, numbers in received.items() if numbers != list(range(sent))]
client.close()
print(f"lost, doubled or reordered on {wrong}" if wrong else sent, flush=True)
