"""The classes that users get. They extend the plain and the fast ones, and fit them into the ecosystem.

`config.py`, `models.py` and `tokenizer.py` hold the classes. The other files hold what those add: older formats, saved
code, PEFT's defaults, the limits of `generate`, the text rules, and whole offsets.
"""
