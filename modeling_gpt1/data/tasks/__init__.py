"""Defines the paper's tasks, and loads them from their official downloads or from the Hub."""
