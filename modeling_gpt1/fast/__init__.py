"""The package's speed. Each fast path here must equal the plain code in `model/`, and the tests compare the two.

`decoder.py` and `heads.py` extend the plain classes, and override a few of their named steps with the other files.
"""
