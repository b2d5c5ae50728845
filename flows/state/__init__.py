"""What the job keeps on disk: plain arrays and JSON under a format number."""
