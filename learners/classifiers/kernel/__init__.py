"""The compiled forest: the scores and leaves of LightGBM, in a fraction of its time."""
