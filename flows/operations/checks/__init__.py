"""What `boltzflow check` looks at before the job goes live. Nothing here writes anything."""
