# MOVED: training.callbacks.SaveOnSigterm, same call. Delete this file.
from .callbacks import SaveOnSigterm

__all__ = ["SaveOnSigterm"]
