"""A ratio beside its target."""

import numpy as np


def show(title, ratio, turns=(), *, at_most=None, at_least=None):
    notes = [f"turns {np.min(turns):.2f} to {np.max(turns):.2f}"] if len(turns) > 1 else []
    if at_most:
        notes.append(f"target {at_most} or less: {'met' if ratio <= at_most else 'MISSED'}")
    if at_least:
        notes.append(f"target {at_least} or more: {'met' if ratio >= at_least else 'MISSED'}")
    print(f"{title:<58}{ratio:>6.2f}" + f"  ({'; '.join(notes)})" * bool(notes), flush=True)
