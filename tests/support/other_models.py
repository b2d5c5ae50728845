"""Small XGBoost and CatBoost models, really trained, and frames as the rows that a scorer takes."""

import numpy as np
import pandas as pd

from learners.categories import has_stand_ins, stand_in

WORDS = ["shop", "card", "country"]
_COUNTRIES = ["DE", "São Tomé", "United Kingdom of Great Britain", "x" * 40, "y" * 150, "US", ""]


def payments(seed=0, rows=500, classes=2):
    """A frame, and labels that depend on its columns together."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "amount": random.integers(-300, 900, rows) / 100,
            "shop": random.choice(["books", "food", "games", "toys", "fuel"], rows),
            "age": np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows)),
            "card": random.choice(["credit", "debit"], rows),
            "mcc": random.choice([7, 40, 5411, 5812], rows),
            "country": random.choice(_COUNTRIES, rows),
        }
    )
    signal = 2.0 * ((frame.shop < "g") ^ (frame.mcc > 100)) + frame.age.fillna(2) / 2
    signal += 2 * ((frame.country < "V") ^ (frame.amount > 3) ^ (frame.card == "debit"))
    return frame, (signal + random.normal(0, 0.3, rows)).argsort().argsort() * classes // rows


def with_categories(frame, columns=("shop", "card", "mcc")):
    """As LightGBM and XGBoost take it."""
    return frame.drop(columns="country").astype(dict.fromkeys(columns, "category"))


def xgboost_classifier(**options):
    import xgboost

    defaults = {"n_estimators": 6, "max_depth": 4, "n_jobs": 1, "enable_categorical": True}
    return xgboost.XGBClassifier(**defaults | options)


def catboost_classifier(**options):
    import catboost

    defaults = {"iterations": 8, "depth": 4, "thread_count": 1, "verbose": 0}
    return catboost.CatBoostClassifier(**defaults | options, allow_writing_files=False)


def rows_of(frame, scorer):
    columns = []
    for column, name in enumerate(scorer.feature_names):
        own = frame[name if name in frame else name.replace("_", " ")]
        if values := scorer.categories.get(column):
            codes = {value: code for code, value in enumerate(values)}
            other = stand_in if has_stand_ins(values) else str
            texts = (str(value).removesuffix(".0") for value in own)
            own = [codes.get(text, codes.get(other(text))) for text in texts]
        columns.append(np.array(own, float))
    return np.column_stack(columns)


def assert_scores(scorer, rows, expected, place=0, tolerance=2e-6):
    """Alike in a block and one by one. Returns the leaves."""
    scores, leaves = scorer.score(rows)
    np.testing.assert_allclose(scores[:, place], expected, rtol=0, atol=tolerance)
    for at in range(0, len(rows), 16):
        alone = scorer.score(rows[at : at + 1])
        assert (alone[0].tobytes(), alone[1].tobytes()) == (
            scores[at].tobytes(),
            leaves[at].tobytes(),
        )
    return leaves
