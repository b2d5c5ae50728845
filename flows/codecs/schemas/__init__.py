"""Avro, Protobuf and JSON Schema, in the wire format of Confluent's schema registry."""

from flows.codecs.schemas.client import RegistryUnavailable
from flows.codecs.schemas.reading import document_reader

__all__ = ["RegistryUnavailable", "document_reader"]
