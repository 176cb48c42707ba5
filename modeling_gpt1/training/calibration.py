# MOVED: training.head_fitting.calibrate, same call. Delete this file.
from .head_fitting import calibrate

__all__ = ["calibrate"]
