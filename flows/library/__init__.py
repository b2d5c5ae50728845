"""What `import boltzflow` offers: the job's engine in a process of the user's own."""
