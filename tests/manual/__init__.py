"""The manual: its examples, links and reference pages."""
