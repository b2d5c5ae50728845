"""The job's scorer and decider over history, and what they would have saved."""
