"""Writes models and their scores with the installed XGBoost: python write.py FOLDER

Rows go through a text file, since old versions cannot take NumPy 2's arrays.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

import xgboost

folder, version, draw = Path(sys.argv[1]), xgboost.__version__, random.Random(0)
rows = [[draw.randint(-9, 9) if draw.random() < 0.8 else None for _ in "abc"] for _ in range(90)]
sums = [sum(4 if value is None else value for value in row) for row in rows]
path = folder / "expected.json"
expected = json.loads(path.read_text()) if path.exists() else {"rows": rows[:8]}


def matrix(labels):
    with tempfile.NamedTemporaryFile("w") as file:
        for label, row in zip(labels, rows, strict=False):
            print(label, *(f"{n}:{v}" for n, v in enumerate(row) if v is not None), file=file)
        file.flush()
        return xgboost.DMatrix(f"{file.name}?format=libsvm")


KINDS = {
    "binary": ({"objective": "binary:logistic", "base_score": 0.2, "booster": "dart"}, (5,)),
    "classes": ({"objective": "multi:softprob", "num_class": 3}, (-4, 0)),
}
for kind, (options, cuts) in KINDS.items():
    data = matrix([sum(one > cut for cut in cuts) for one in sums])
    model = xgboost.train(options | {"max_depth": 2, "rate_drop": 0.5}, data, 3 - len(cuts))
    for suffix in ("json", "xgb" if version < "2.1" else "ubj"):
        model.save_model(str(folder / f"{version}-{kind}.{suffix}"))
    expected[f"{version}-{kind}"] = model.predict(data)[:8].tolist()
path.write_text(json.dumps(expected) + "\n")
