"""`adaptive` with keys that learn together, within a partition and across partitions."""
