"""Messages to columns, and columns to messages."""
