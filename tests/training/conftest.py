import gc

import pytest
from matplotlib.figure import Figure

from ..processes import draw_nothing


def pytest_collection_finish():
    gc.freeze()  # Trainer collects garbage, and would walk through every imported library each time.


@pytest.fixture(scope="module")
def blank_figures():
    """Skips the drawing of a run's pictures, for a module whose tests never look at them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "draw", draw_nothing)
        yield
