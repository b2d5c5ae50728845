"""Users' tables, read as a stream of events and delayed labels."""
