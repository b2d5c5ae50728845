"""Kills the job and its broker under live traffic, and checks the topics afterwards."""
