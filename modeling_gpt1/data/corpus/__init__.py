"""Corpora for pre-training: their sources, their blocks and their vocabularies."""
