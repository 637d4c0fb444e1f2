"""The jobs. Each gives the seconds that its parts took."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass

from ..peers import Figures
from ..server import BenchError
from .job import Job

#: The messages of a job whose size counts something else.
FIXED_MESSAGES = 100_000
BATCHED = ("--size=1KiB", "--batch=100")
KEYED = ("--batch=100", "--keys=1000", "--subscription=kept")


@dataclass(frozen=True)
class Item:
    """`size` counts `unit`; the job also runs at ten times that."""

    size: int
    unit: str
    measure: Callable[[Job], Figures]
    on_pulsar: bool = True
    #: How many of the usual time limits it gets.
    patience: int = 1


def load(title: str, size: int, *flags: str, tls: bool = False, on_pulsar: bool = True) -> Item:
    return Item(size, "messages", lambda job: {title: job.perf(f"-n={job.size}", *flags, tls=tls)}, on_pulsar)


def consumers(job: Job) -> Figures:
    return {f"{FIXED_MESSAGES:,} messages, Shared": job.perf(f"-n={FIXED_MESSAGES}", f"--consumers={job.size}")}


def fan_out(job: Job) -> Figures:
    count = FIXED_MESSAGES // 2
    return {f"{count:,} messages to every subscription": job.perf(f"-n={count}", f"--subscriptions={job.size}")}


def backlog(job: Job) -> Figures:
    report = job.report(f"-n={job.size}", "--consume-later", "--receiver-queue-size=1000")
    return {"Read an unbatched backlog": report["consumed"]["seconds"]}


def holes(job: Job) -> Figures:
    making = job.perf(f"-n={2 * job.size}", "--size=20", "-t=Exclusive", "--ack-holes", "--subscription=kept")
    stats = job.get(f"{job.topic_path}/stats")
    again = job.report("-n=1", "-t=Exclusive", "--subscription=kept")
    if again["foreign"] < job.size:
        raise BenchError(f"only {again['foreign']:,} of {job.size:,} unacked messages came again")
    return {
        "Ack every other message": making,
        "Stats of that topic": stats,
        "Read and ack the holes": again["consumed"]["seconds"],
    }


def compaction(job: Job) -> Figures:
    job.perf(f"-n={job.size}", "--consumers=0", *KEYED)
    started = time.perf_counter()
    job.request(f"{job.topic_path}/compaction", "PUT")
    while (state := json.loads(job.request(f"{job.topic_path}/compaction")))["status"] == "RUNNING":
        time.sleep(0.005)
    if state["status"] != "SUCCESS":
        raise BenchError(f"compaction ended with {state}")
    return {"Compact to 1,000 keys": time.perf_counter() - started}


def trace(job: Job) -> Figures:
    # The message to find is the oldest, so that a search from the newest passes all the others.
    job.output("produce", job.topic, "--key=wanted", stdin="first\n")
    first = job.output("consume", job.topic, "--subscription=kept", "-p=Earliest", "-n=1", "-o=json")
    job.perf(f"-n={job.size - 1}", "--keys=1000", "--subscription=kept")
    return {
        "trace --id": job.command("trace", job.topic, f"--id={json.loads(first)['message_id']}"),
        "trace --key": job.command("trace", job.topic, "--key=wanted"),
    }


def fill_topics(job: Job) -> float:
    flags = (f"--topics={job.size}", f"-n={job.size}", "--consumers=0", "--subscription=kept", "--timeout=5m")
    return job.command("perf", job.topic, job.url_flag, *flags)


def commands(job: Job) -> Figures:
    fill_topics(job)
    plain = ("--version", "defaults show", "plan", "history", "functions list", "events", "books", "interceptors")
    return {
        **{f"parkes {words}": job.command(*words.split()) for words in plain},
        "parkes produce": job.command("produce", job.topic, stdin="one\n"),
        "parkes consume": job.command("consume", job.topic, "--subscription=s", "-p=Earliest", "-n=1"),
        "parkes perf": job.command("perf", job.topic, "-n=1"),
    }


def topics(job: Job) -> Figures:
    return {
        "Create, subscribe and send to each": fill_topics(job),
        "List the namespace": job.get("admin/v2/persistent/public/default"),
        "Stats of one topic": job.get(f"{job.topic_path}-0/stats"),
        "Stats of all topics": job.get("admin/v2/broker-stats/topics"),
        "/metrics": job.get("metrics/"),
        **({"parkes doctor": job.command("doctor")} if job.on_parkes else {}),
    }


#: Those that leave the most behind come last.
ITEMS = {
    **{kind.lower(): load(kind, 30_000, f"-t={kind}") for kind in ("Exclusive", "Failover", "Shared")},
    "key-shared": load("Key_Shared, 4 consumers", 30_000, "-t=Key_Shared", "--keys=1000", "--consumers=4"),
    "consumers": Item(10, "consumers", consumers),
    "fan-out": Item(2, "subscriptions", fan_out),
    "large": load("5 MB each", 10, "--size=5MB", "--in-flight=4"),
    "chunked": load("20 MB each, in chunks", 3, "--size=20MB", "--chunking", "--in-flight=2"),
    "backlog": Item(50_000, "messages", backlog),
    # Pulsar sends at once what is due within a second, so a shorter delay would pass its timer by.
    "delayed": load("Each delayed by 3 s, which is included", 20_000, "--deliver-after=3s"),
    "plain": load("1 KiB, batched", 100_000, *BATCHED),
    "tls": load("The same over TLS", 100_000, *BATCHED, tls=True),
    "encryption": load("The same, encrypted at rest", 100_000, *BATCHED, on_pulsar=False),
    "compaction": Item(100_000, "messages", compaction),
    "trace": Item(100_000, "messages", trace, on_pulsar=False),
    "holes": Item(100_000, "holes", holes, patience=2),
    "commands": Item(100, "topics", commands, on_pulsar=False),
    "topics": Item(1_000, "topics", topics, patience=3),
}
