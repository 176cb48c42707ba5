"""The model and its tokenizer. These files travel with each checkpoint, so they import only their siblings.

None is called `modeling_gpt1.py`: saved beside a user's script, that file would be imported in place of this package.
"""
