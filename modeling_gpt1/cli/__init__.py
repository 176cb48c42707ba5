"""The `gpt1` command: it parses flags, calls the function of the same name, and prints."""
