"""The streaming job: a task for each partition, from its input topics to its output topics."""
