"""Prepares a corpus for pre-training: sources.py reads it as paragraphs, and blocks.py tokenizes and cuts those."""
