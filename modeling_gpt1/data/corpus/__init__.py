"""Prepares a corpus for pre-training: sources.py reads its paragraphs, and blocks.py tokenizes them."""
