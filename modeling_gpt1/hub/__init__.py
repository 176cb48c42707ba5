"""Publishes a checkpoint to the Hub, with its model card."""
