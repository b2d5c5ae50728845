"""A service that makes its client and then forks: `python -m ... BROKERS EVENTS LABELS`.

Each scenario sends events under its own name as the key.
"""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from contextlib import contextmanager

from producers import Client
from producers.kafka import connection

COUNT = 50
brokers, events, labels = sys.argv[1:]
client = Client(brokers, events_topic=events, labels_topic=labels, connect_timeout="30s")


def send(key):
    for number in range(COUNT):
        client.event(number, scores=[0.5], key=key)


def in_child(work):
    """The child ends as gunicorn's workers do, through atexit and the interpreter's shutdown."""
    if not (child := os.fork()):
        signal.alarm(30)
        work()
        sys.exit()
    return child


@contextmanager
def locks_held():
    """By another thread, which the child will not have. The producer's thread waits too."""
    held, done = threading.Event(), threading.Event()
    batches = client._senders[os.getpid()]._producer._accumulator._incomplete

    def hold():
        with connection._captured_log(), batches._lock:
            held.set()
            done.wait()

    threading.Thread(target=hold, daemon=True).start()
    held.wait()
    yield
    done.set()


def closes():
    assert logging.getLogger("kafka").propagate
    send("closes")
    client.close()


def only_closes():
    client.flush()
    client.close()


def drops():
    global client
    del client
    gc.collect()


def threads():
    started = [threading.Thread(target=send, args=(f"thread-{n}",)) for n in range(3)]
    for thread in started:
        thread.start()
    for thread in started:
        thread.join()


def leaves_a_thread():
    """It goes on after the exit handlers of multiprocessing, which run when this returns."""

    def later():
        threading.main_thread().join()
        send("late thread")
        client.close()

    send("main thread")
    threading.Thread(target=later).start()


def forks_again():
    send("child")
    assert os.waitpid(in_child(lambda: send("grandchild")), 0)[1] == 0


# Still on their way at the fork.
send("before")
with locks_held():
    works = (closes, only_closes, drops, threads, forks_again, time.time)
    children = list(map(in_child, works))
    process = multiprocessing.get_context("fork").Process
    workers = [process(target=send, args=("multiprocessing",)), process(target=leaves_a_thread)]
    for worker in workers:
        worker.start()
send("during")
statuses = [os.waitpid(child, 0)[1] for child in children]
for worker in workers:
    worker.join(30)
    worker.kill()
    statuses.append(worker.exitcode)
assert set(statuses) == {0}, statuses
send("after")
client.close()
