"""Scores a head's outputs against the labels, and plots them."""
