"""A crash of version 0.1.0, past whose checkpoint it did what later versions do otherwise: it
refused a NaN feature, and let a backfill expire live decisions. That version wrote the archive:

    python -m tests.flows.state.faulty_crash VENV/bin/boltzflow 127.0.0.1:19092
"""

import json
import math
import sys
import tempfile
from pathlib import Path

from producers.kafka.settings import KafkaSettings
from tests.flows.state.archives import ROLES, Release, Topics, as_records, pack
from tests.support.engine import DAY, label
from tests.support.jobs import wait_until
from tests.support.models import WIDTH, examples, saved, trained

NAME, FOLDER = "faulty-crash", Path(__file__).parent


def event(name, time, value=0.5):
    return {"id": name, "key": "pe", "time": time, "features": [value] * WIDTH}


def write(release):
    saved(release.folder / "models", a=trained(*examples(0)))
    topics, flags = Topics(release.kafka), ("--models", "models", "--state", "crashed")
    release.run_to_end(topics, "crashed")
    stream = [event(f"live-{n}", n) for n in range(30)] + [event("nan", 30, math.nan)]
    stream += [event(f"old-{n}", (n - 150) * DAY) for n in range(150)]
    stream += [label(f"live-{n}", 1, 100, key="pe") for n in range(30)]
    stream += [event(f"late-{n}", 200) for n in range(20)]
    stream += [label(f"late-{n}", 1, 300, key="pe") for n in range(10)]
    topics.append(as_records(stream))
    job = release.start(topics, "run", *flags, BOLTZFLOW_JOB_CHECKPOINT_INTERVAL="1h")
    try:
        wait_until(lambda: [len(topics.records(role)) for role in ROLES[2:]] == [200, 10, 1])
    finally:
        job.kill()
        job.wait()
    contents = {role: topics.records(role) for role in ROLES}
    (release.folder / "topics.json").write_text(json.dumps(contents))
    pack(release.folder, ("crashed", "models", "topics.json"), FOLDER / f"{NAME}.tar.xz")


if __name__ == "__main__":
    executable, address = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        write(Release(executable, KafkaSettings(bootstrap_servers=address), Path(scratch)))
