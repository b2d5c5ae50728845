"""Watching the job: the monitor, metrics and logs, and the explain, check and resend commands."""
