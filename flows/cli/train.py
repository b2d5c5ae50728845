"""`boltzflow train`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from flows.cli import console, options
from flows.errors import JobError
from flows.settings.loading import load_settings


def train(
    table: options.Table,
    out: Annotated[Path, Option("--out", metavar="DIR", help="The folder for the models.")],
    labels: Annotated[
        str | None,
        Option(
            "--labels",
            metavar="A,B|FILE",
            help="The classes in order, with B positive; or a second table with the labels.",
        ),
    ] = None,
    tree_share: Annotated[
        float, Option("--tree-share", metavar="SHARE", help="Train this share of the usual trees.")
    ] = 1.0,
    max_rows: Annotated[
        int | None,
        Option("--max-rows", metavar="N", min=2, help="Train on a random sample of the rows."),
    ] = None,
    config: options.Config = None,
) -> None:
    """Train a deep and a shallow boosted model and a random forest on a table's labelled rows."""
    if not 0 < tree_share <= 1:
        raise JobError(f"--tree-share must be above 0 and at most 1, not {tree_share}")
    flags: dict[str, object] = {"table.label_file": labels}
    if labels and "," in labels and not os.path.exists(labels):
        flags = {"decisions.labels": [name.strip() for name in labels.split(",")]}
    settings = load_settings(config, flags)

    import numpy as np

    from flows.training import train_table
    from learners.classifiers.training import training_rounds

    with console.progress_bar("Training", training_rounds(tree_share)) as advance:
        examples = train_table(
            table, out, settings, tree_share=tree_share, max_rows=max_rows, advance=advance
        )
    rows, width = examples.features.shape
    counts = np.bincount(examples.labels, minlength=len(examples.class_names))
    classes = (f"{name} ({n:,})" for name, n in zip(examples.class_names, counts, strict=True))
    console.out.print(f"Trained on {rows:,} labelled rows of {width:,} features, into {out}.")
    console.say(f"Classes, in order: {', '.join(classes)}.")
    if names := examples.feature_names if examples.categories else None:
        made = (f"{names[at]} ({len(values):,})" for at, values in examples.categories.items())
        console.say(f"Categories, with their numbers of values: {', '.join(made)}.")
