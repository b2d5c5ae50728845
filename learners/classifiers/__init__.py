"""Tree models: training with LightGBM, and loading and scoring those of three libraries."""

import os

# Read when LightGBM is loaded. Its threads would spin 300,000 times while they wait for each other,
# which makes training over ten times slower as soon as anything else wants a core.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")
