"""Turns a name, a folder or an object into a model and a tokenizer. Start reading at `models.py`."""
