"""The papers' synthetic experiments."""
