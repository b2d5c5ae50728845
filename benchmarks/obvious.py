"""The obvious job's steps, for any framework: `predict` and a Boltzmann learner in NumPy."""

import math

import lightgbm
import numpy as np

BETA, KEPT = 100.0, math.exp(-0.1)
COSTS = 1 - np.eye(2)


def load_boosters(paths):
    return [lightgbm.Booster(model_file=path) for path in paths]


def score(boosters, message):
    if "features" in message:
        row = np.array([message.pop("features")], np.float32)
        message["scores"] = [float(one.predict(row, num_threads=1)[0]) for one in boosters]
    return message


def no_energies(boosters):
    return np.zeros((2 * len(boosters), 2))


def decide(energies, event):
    """The decision, and the context that its label will need."""
    scores = np.array(event["scores"])
    context = np.column_stack([1 - scores, scores]).ravel() / len(scores)
    weights = np.exp(-BETA * (energies - energies.min(axis=1, keepdims=True)))
    chances = context @ (weights / weights.sum(axis=1, keepdims=True))
    action = int(np.random.random() < chances[1])
    return event | {"action": action, "p": chances.tolist()}, context


def learn(energies, context, action, label):
    """Changes `energies`, and gives the outcome."""
    energies *= KEPT
    energies += np.outer(context, COSTS[label["label"]])
    return label | {"cost": float(COSTS[label["label"], action])}
