"""Scores a head's outputs against the labels, and writes the tables and plots of its predictions."""
