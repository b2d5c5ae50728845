"""The event and label messages, whose formats are kept forever."""
