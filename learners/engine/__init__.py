"""The engine: events and labels in, decisions and outcomes out. It knows no Kafka and no path."""
