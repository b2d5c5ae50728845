"""Seeded events and labels, as messy as real ones."""

import numpy as np

from tests.support.engine import event, is_event, label
from tests.support.models import WIDTH

KEYS = ("pe", "pdf", "apk", "elf", "doc", "日本")


def tidy_stream(count, seed=0, *, delay=20, step=1000, keys=KEYS[:1], features=False):
    """In time order. The scores are too low, so there is something to learn."""
    random, messages = np.random.default_rng(seed), []
    for number in range(count):
        chance, key = random.random(), keys[random.integers(len(keys))]
        message = event(f"e{number}", number * step, round(chance * 0.6, 3), key=key)
        if features:
            del message["scores"]
            message["features"] = [chance * 4 - 3, *random.integers(0, 2, WIDTH - 1).tolist()]
        value = int(random.random() < chance)
        messages += [message, label(f"e{number}", value, (number + delay) * step, key=key)]
    return sorted(messages, key=lambda message: (message["time"], "label" in message))


def messy_stream(count, seed=0, *, step=1000, keys=KEYS, features=False):
    """With repeated events, and labels that are early, late, lost, repeated or taken back."""
    random, messages = np.random.default_rng(seed), []
    for message in tidy_stream(count, seed, step=step, keys=keys, features=features):
        if "label" not in message:
            copies = [message] * (1 + (random.random() < 0.05))
        else:
            later = [message, message | {"label": 1 - message["label"]}]
            later.append(label(message["id"], None, message["time"], key=message["key"]))
            copies = [message] * (random.random() < 0.9)
            copies += [later[random.integers(3)] for _ in range(random.poisson(0.3))]
        for place, copy in enumerate(copies):
            shift = random.integers(-25, 60) if place or "label" in message else 0
            messages.append(copy | {"time": copy["time"] + int(shift) * step})
    return sorted(messages, key=lambda message: message["time"])


def as_payments(messages, seed=0):
    """With amounts, the actions of a present system, and labels with sources and real losses."""
    random, changed = np.random.default_rng(seed), []
    for message in messages:
        if is_event(message):
            more = {"amount": round(random.lognormal(1, 1.2), 2)}
            more |= (
                {"baseline": str(random.choice(["allow", "block"]))}
                if random.random() < 0.3
                else {}
            )
        else:
            more = {"source": str(random.choice(["chargeback", "analyst"]))}
            more |= {"cost": float(random.integers(4))} if random.random() < 0.3 else {}
        changed.append(message | more)
    return changed
