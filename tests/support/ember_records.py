"""Small EMBER downloads, built record by record."""

import hashlib
import io
import json
import tarfile
from functools import cache

import lightgbm
import numpy as np
import pyarrow.parquet as pq

from producers.ember.families import Population
from producers.ember.synthetic_records import synthetic_records


@cache
def _template():
    random = np.random.default_rng(0)
    [record] = synthetic_records(random, Population(random), "2018-01", 1, 0.5, 0)
    del record["synthetic"]
    return json.dumps(record | {"imports": {"KERNEL32.dll": ["ExitProcess"]}, "exports": []})


def sha(number):
    return hashlib.sha256(str(number).encode()).hexdigest()


def record(number, *, header_time=None, **fields):
    """Odd numbers are malicious. The number is also the file's size, which is feature SIZE."""
    made = json.loads(_template()) | {"sha256": sha(number), "label": number % 2} | fields
    made["general"]["size"] = number
    if header_time is not None:
        made["header"]["coff"]["timestamp"] = int(np.datetime64(header_time, "s").astype(int))
    return made


SIZE = 616


def lines(records):
    return "".join(json.dumps(each) + "\n" for each in records).encode()


def archive(members, mode="w:bz2"):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=mode) as tar:
        for name, data in members.items():
            member = name if isinstance(name, tarfile.TarInfo) else tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return content.getvalue()


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def features(path):
    return np.stack(pq.read_table(path)["features"].to_numpy())


def column(path, name):
    return pq.read_table(path, columns=[name])[name].to_pylist()


def small_model(table, folder):
    """Trained on the byte histogram's first counts, which is quick, but as wide as the table."""
    rows, labels = features(table), np.array(column(table, "label"))
    rows[:, 20:] = 0
    data = lightgbm.Dataset(rows[labels >= 0], labels[labels >= 0])
    options = {"objective": "binary", "num_leaves": 4, "learning_rate": 0.5, "verbose": -1}
    model = lightgbm.train(options | {"min_data_in_leaf": 5, "num_threads": 1}, data, 5)
    saved(folder / "small.txt", model.model_to_string().encode())
    return model
