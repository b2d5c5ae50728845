"""The job's scorer and engine over history, and what they would have saved."""
