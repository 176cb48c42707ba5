"""Writes a model for other libraries and engines, and compares the export with its source."""
