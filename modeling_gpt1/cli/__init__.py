"""The `gpt1` command: it parses flags, calls the function of the same name, and prints.

`main.py` is the entry point. `flags.py` lists a function's flags, `parsing.py` reads them from the
command line, and `commands.py` says what each subcommand does with them.
"""
