"""The `gpt1` command: each module parses its flags, calls the package and prints."""
