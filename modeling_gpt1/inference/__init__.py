"""Runs a trained model: `predict`, `evaluate`, `generate`, `perplexity` and `surprisal`."""
