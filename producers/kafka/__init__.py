"""Reaching Kafka with kafka-python: connection, topics, the client and replay."""
