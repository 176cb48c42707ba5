# MOVED: to loading_gpt1, migration_gpt1 and saving_gpt1, under the same names, as imported below.
from .loading_gpt1 import RELEASED_MODEL, lacking_weights  # noqa: F401
from .migration_gpt1 import CONFIG_NAMES, HEAD_NAMES, LINEAR_NAMES, NORM_NAMES  # noqa: F401
from .saving_gpt1 import AUTO_CLASSES, MODEL_CODE, TOKENIZER_CODE, code_files, save_code  # noqa: F401
