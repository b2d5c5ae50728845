"""Live traffic, and a seeded run of mishaps."""

import itertools
import json
import random
import sys
import threading
import time
from dataclasses import dataclass

from producers.kafka.settings import KafkaSettings
from tests.chaos.checker import check
from tests.support.brokers import free_ports
from tests.support.engine import is_event, setup_from
from tests.support.jobs import PATIENCE, Deployment, wait_until
from tests.support.models import examples, saved, trained
from tests.support.traffic import messy_stream

PARTITIONS = 3
LEDGER = {"label_window": "10m", "early_window": "3s", "assume_label": "0", "assume_after": "5m"}
_ROUND_EVENTS = 2000


@dataclass
class Plan:
    kills: int
    broker_restarts: int
    count_changes: int
    seed: int = 0
    suppress_repeats: bool = True


def run(plan, broker, folder, say=print):
    """Returns what `check` does."""
    chance = random.Random(plan.seed)
    models = saved(folder / "models", a=trained(*examples(0)), b=trained(*examples(1)))
    kafka = KafkaSettings(bootstrap_servers=broker.address, connect_timeout="60s")
    settings = {f"ledger_{name}": value for name, value in LEDGER.items()}
    settings |= {"models_path": models, "job_checkpoint_interval": "700ms"}
    mishaps = ["kill"] * (plan.kills - plan.count_changes) + ["count"] * plan.count_changes
    mishaps += ["broker"] * plan.broker_restarts
    chance.shuffle(mishaps)
    with Deployment(kafka, folder, PARTITIONS, **settings) as job:
        done = threading.Event()
        traffic = threading.Thread(target=_send_traffic, args=(job, plan.seed, done), daemon=True)
        traffic.start()
        counts = itertools.cycle([2, 3, 1])
        processes = _start(job, plan, 1)
        try:
            for number, mishap in enumerate(mishaps, 1):
                moment = _wait_a_while(processes, chance, plan, anytime=mishap == "kill")
                if mishap == "broker":
                    chance.choice([broker.kill, broker.stop])()
                    broker.start()
                    # Long enough for a job that cannot wait to give up.
                    time.sleep(3)
                    assert all(one.poll() is None for one in processes), _logs(processes)
                else:
                    _kill(processes, chance)
                    processes = _start(
                        job, plan, next(counts) if mishap == "count" else len(processes)
                    )
                say(f"{number}/{len(mishaps)}: {mishap} {moment}; {len(processes)} process(es) now")
            _wait_a_while(processes, chance, plan, anytime=False)
        finally:
            done.set()
        traffic.join()
        processes[0].terminate()
        assert [one.wait(PATIENCE) for one in processes] == [0] * len(processes), _logs(processes)
        job.run_to_end()
        tables = {"models": {"path": str(models)}, "ledger": LEDGER, "decisions": {"seed": "0"}}
        return check(kafka, job.topics, setup_from(**tables))


def _start(job, plan, count):
    module = "flows" if plan.suppress_repeats else "tests.chaos.forgetful"
    addresses = ",".join(f"127.0.0.1:{port}" for port in free_ports(count))
    cluster = [["--addresses", addresses, "--process-id", number] for number in range(count)]
    command = [sys.executable, "-m", module, "run"]
    return [job.start(*flags, command=command) for flags in (cluster if count > 1 else [[]])]


def _wait_a_while(processes, chance, plan, anytime):
    if anytime and plan.kills > 10 and chance.random() < 0.25:
        # From the start, so that the kill can fall into recovery.
        time.sleep(chance.uniform(1.5, 4))
        assert all(one.poll() is None for one in processes), _logs(processes)
        return "soon after the start"
    wait_until(lambda: all("Deciding with" in one.log.read_text() for one in processes), *processes)
    time.sleep(chance.uniform(0.3, 2))
    assert all(one.poll() is None for one in processes), _logs(processes)
    return "while deciding"


def _kill(processes, chance):
    """One first, so that the others run on for a moment without it."""
    for process in chance.sample(processes, len(processes)):
        process.kill()
        process.wait()
        time.sleep(chance.uniform(0, 0.1))


def _logs(processes):
    return [process.log.read_text() for process in processes]


def _send_traffic(job, seed, done):
    """Labels are held back at random, so that no two runs would interleave them alike."""
    chance, held = random.Random(seed), []
    for lap in itertools.count():
        for number, message in enumerate(messy_stream(_ROUND_EVENTS, seed + lap, features=True)):
            own = {
                "id": f"{lap}-{message['id']}",
                "time": message["time"] + lap * _ROUND_EVENTS * 1000,
            }
            value = json.dumps(message | own).encode()[: 30 if chance.random() < 0.002 else None]
            if is_event(message):
                job.produce(job.topics.events, value, message["key"])
            else:
                held.append((value, message["key"]))
            if chance.random() < 0.03:
                for value, key in held:
                    job.produce(job.topics.labels, value, key)
                held.clear()
            if number % 10 == 0:
                job.producer.poll(0)
                if done.wait(0.01):
                    job.producer.flush(PATIENCE)
                    return
