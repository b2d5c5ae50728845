"""What needs attention now: the concerns at the top of the monitor."""
