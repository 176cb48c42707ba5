"""What both commands do around a Trainer: check the flags, record the run, and resume it. Start with `run.py`."""
