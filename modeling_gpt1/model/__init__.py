"""The model and its tokenizer. Start with `architecture_gpt1.py` or `tokenization_gpt1.py`.

These files are copied into each checkpoint, so they import only torch, transformers and each other.
None is called `modeling_gpt1.py`: saved beside a user's script, that file would be imported in place of
this package.
"""
