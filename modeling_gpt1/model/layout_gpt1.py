# MOVED: to inputs_gpt1, loss_gpt1 and packing_gpt1, under the same names, as imported below.
from .inputs_gpt1 import CACHE  # noqa: F401
from .loss_gpt1 import IGNORED  # noqa: F401
from .packing_gpt1 import Packing  # noqa: F401
