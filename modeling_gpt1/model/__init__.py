"""The model and its tokenizer in plain code. These three files are all the code that a checkpoint carries.

They import only torch, transformers, what those bring, and each other. The package's classes extend them.
None is called `modeling_gpt1.py`: saved beside a user's script, that file would be imported in place of the package.
"""
