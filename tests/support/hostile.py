"""Values that no sound input holds, and that damage or overflow can leave anywhere."""

import numpy as np

FLOATS = (np.nan, np.inf, -np.inf, 1e308, -1e308, 1e19, 2.0, -1.0, 5e-324)


def spoil(array, random, share=0.2):
    """Overwrite some of the array's values with the worst of its type."""
    if array.dtype.kind == "f":
        with np.errstate(all="ignore"):
            worst = np.array(FLOATS).astype(array.dtype)
    else:
        limits = np.iinfo(array.dtype)
        values = (limits.min, limits.max, limits.max // 3, -1, -200, 200)
        worst = np.array([v for v in values if limits.min <= v <= limits.max], array.dtype)
    # Sometimes one value throughout, since a NaN among the others would hide them.
    chosen = random.choice(worst, array.shape if random.random() < 0.5 else None)
    np.copyto(array, chosen, where=random.random(array.shape) < share)
