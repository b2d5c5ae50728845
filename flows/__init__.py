"""The streaming job and what surrounds it."""
