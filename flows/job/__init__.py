"""The streaming job: a lane for each partition, from its input topics to its output topics."""
