"""One server, such as Apache Kafka, for all of pytest's workers."""

import copy
import fcntl
import pickle
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial

from tests.support.brokers import ApacheKafka

_SECURED_KAFKA = partial(ApacheKafka, secured=True)


@contextmanager
def shared_broker(folder, server=_SECURED_KAFKA):
    """The first process to ask starts it, and ends it once the others have left."""
    folder.mkdir(exist_ok=True)
    description = folder / "broker.pickle"
    with (folder / "users").open("w+") as users, ExitStack() as ending:
        fcntl.flock(users, fcntl.LOCK_SH)
        with (folder / "starting").open("w") as starting:
            fcntl.flock(starting, fcntl.LOCK_EX)
            if not description.exists():
                data = tempfile.mkdtemp(dir=folder)
                broker = copy.copy(ending.enter_context(server(data)))
                # No test may stop it.
                broker.process = None
                description.write_bytes(pickle.dumps(broker))
                ending.callback(description.unlink)
                ending.callback(fcntl.flock, users, fcntl.LOCK_EX)
        yield pickle.loads(description.read_bytes())
