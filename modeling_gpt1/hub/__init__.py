"""Checkpoints on their way in from `OpenAIGPT*`, and out to it or to the Hub."""
