"""Fine-tunes a head on a table or on one of the paper's tasks. Start with `finetune.py`."""
