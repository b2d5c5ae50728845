"""A service that uses its client and then forks: `python -m ... BROKERS FIVE TOPICS`."""

import asyncio
import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading

from boltzflow import Client, Decision

brokers, events, labels, decisions, _, dead_letters = sys.argv[1:]
client = Client(
    brokers,
    events_topic=events,
    labels_topic=labels,
    decisions_topic=decisions,
    dead_letters_topic=dead_letters,
    connect_timeout="30s",
)


def decide(name, count=10):
    for number in range(count):
        answer = client.decide(id := f"fork {name} {number}", scores=[0.5], timeout=60)
        assert (type(answer), answer.id) == (Decision, id)


def in_child(work):
    """The child ends as gunicorn's workers do, through atexit and the interpreter's shutdown."""
    if not (child := os.fork()):
        signal.alarm(60)
        work()
        sys.exit()
    return child


def closes():
    client.connect()
    decide("closes")
    client.label("fork closes 0", 1)
    client.close()


def only_closes():
    client.flush()
    client.close()


def drops():
    global client
    del client
    gc.collect()


def awaits():
    answer = asyncio.run(client.decide_async("fork awaits", scores=[0.5], timeout=60))
    assert isinstance(answer, Decision)


def gives_up():
    logging.disable()
    client.decide("never awaited", scores=[0.5], timeout=0)


def forks_again():
    decide("child")
    assert os.waitpid(in_child(lambda: decide("grandchild")), 0)[1] == 0


decide("before")
busy = threading.Thread(target=decide, args=("during", 100))
busy.start()
children = list(map(in_child, (closes, only_closes, drops, awaits, gives_up, forks_again)))
worker = multiprocessing.get_context("fork").Process(target=decide, args=("multiprocessing",))
worker.start()
statuses = [os.waitpid(child, 0)[1] for child in children]
worker.join()
busy.join()
assert {*statuses, worker.exitcode} == {0}, statuses
decide("after")
client.close()
