"""Pre-trains a language model or a tokenizer on a corpus. Start with `pretrain.py`."""
