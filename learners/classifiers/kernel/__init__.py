"""The compiled forest: the scores and leaves of a library, in a fraction of its time."""
