"""The obvious job on Quix Streams, for a Python that has it: see `make bench-quix`.

With `--messages`, it ends after that many and prints the CPU seconds of its run.
"""

import argparse
import time

import numpy as np
from quixstreams import Application

from benchmarks import obvious

ROLES = ("events", "labels", "decisions", "outcomes", "dead_letters")


def build(arguments):
    boosters = obvious.load_boosters(arguments.models)

    def decide(message, state):
        """Its keyed state holds JSON, under a name for each value."""
        kept = state.get("energies")
        energies = np.array(kept) if kept else obvious.no_energies(boosters)
        if "scores" in message:
            decision, context = obvious.decide(energies, message)
            state.set(message["id"], [context.tolist(), decision["action"]])
            return decision
        if not (waiting := state.get(message["id"])):
            return message
        outcome = obvious.learn(energies, *waiting, message)
        state.delete(message["id"])
        state.set("energies", energies.tolist())
        return outcome

    app = Application(
        broker_address=arguments.brokers,
        consumer_group=arguments.decisions,
        auto_offset_reset="earliest",
        state_dir=arguments.state,
        consumer_extra_config={"fetch.queue.backoff.ms": 5, "fetch.wait.max.ms": 100},
        producer_extra_config={"linger.ms": 0 if arguments.prompt else 1},
        # To merge two topics it fills a buffer for this long, even if a message is there.
        consumer_poll_timeout=0.001 if arguments.prompt else 1.0,
        loglevel="WARNING",
    )
    events, labels, decisions, outcomes, dead_letters = (
        app.topic(getattr(arguments, role)) for role in ROLES
    )

    def topic_of(message, *_):
        return decisions if "action" in message else outcomes if "cost" in message else dead_letters

    scored = app.dataframe(events).apply(lambda event: obvious.score(boosters, event))
    scored.concat(app.dataframe(labels)).apply(decide, stateful=True).to_topic(topic_of)
    return app


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("brokers", *ROLES, "state"):
        parser.add_argument(name)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--messages", type=int, default=0)
    parser.add_argument("--prompt", action="store_true", help="for latency, at some cost in CPU")
    arguments = parser.parse_args()
    app = build(arguments)
    start = time.process_time()
    app.run(count=arguments.messages, collect=False)
    print(time.process_time() - start)


if __name__ == "__main__":
    main()
