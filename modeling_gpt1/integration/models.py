"""The package's model classes. Each has the name, the weights and the results of its plain twin in `model/`."""

import contextlib
import os
import re
import shutil
from pathlib import Path
from typing import Any

from ..fast.decoder import FastDecoder
from ..fast.heads import FastLanguageModel, FastTaskModel
from ..model import architecture_gpt1 as plain
from .config import GPT1Config
from .generation import ConvenientGeneration
from .migrations import OBSOLETE_WEIGHTS, OLD_HEAD_NAMES, OpensFormat1Head
from .saving import SavesPlainCode

RELEASED_MODEL = "openai-community/openai-gpt"
_TIED_WEIGHT = "lm_head.weight"  # It is the token embedding, and a checkpoint stores it under that name only.


class GPT1PreTrainedModel(SavesPlainCode, plain.GPT1PreTrainedModel):
    """The base class of every model, and of a head of your own."""

    config: GPT1Config
    _keys_to_ignore_on_load_unexpected = OBSOLETE_WEIGHTS

    def make_decoder(self) -> "GPT1Model":
        return GPT1Model(self.config)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """Load a model of any format, and note where it came from."""
        if issubclass(cls, GPT1TaskModel):
            kwargs["key_mapping"] = OLD_HEAD_NAMES | (kwargs.get("key_mapping") or {})
        loaded = super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        # With `name_or_path`, this finds the model's tokenizer. The token is a secret, and a model may be pickled.
        model.location = {key: kwargs[key] for key in plain.LOCATION_ARGUMENTS if key in kwargs and key != "token"}
        return loaded

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Save the model as in transformers, with the tied weight once."""
        if kwargs.get("state_dict") and self._ties_output_layer:
            # Gathering a sharded model's weights has made a second copy of it.
            kwargs["state_dict"] = {name: x for name, x in kwargs["state_dict"].items() if name != _TIED_WEIGHT}
        super().save_pretrained(save_directory, *args, **kwargs)
        _make_weights_readable(Path(save_directory))

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        result = super().load_state_dict(*args, **kwargs)
        if _TIED_WEIGHT in result.missing_keys and self._ties_output_layer:
            result.missing_keys.remove(_TIED_WEIGHT)  # Trainer would warn of it at every resumption.
        return result

    @property
    def _ties_output_layer(self) -> bool:
        return self.config.tie_word_embeddings and _TIED_WEIGHT in (self._tied_weights_keys or ())


def _make_weights_readable(folder: Path) -> None:
    """Give the weights the permissions of config.json. safetensors lets only the owner read them."""
    for path in folder.glob("model*.safetensors"):
        if re.fullmatch(r"model(-\d+-of-\d+)?", path.stem):
            with contextlib.suppress(OSError):
                shutil.copymode(folder / "config.json", path)


class GPT1Model(GPT1PreTrainedModel, FastDecoder):
    """The decoder: token and position embeddings, then the blocks. There is no final norm."""


class GPT1ForCausalLM(GPT1PreTrainedModel, ConvenientGeneration, FastLanguageModel):
    """Pre-training, L1: predict each next token through the transposed token embeddings."""


class GPT1TaskModel(GPT1PreTrainedModel, FastTaskModel):
    """The base class of the paper's two heads."""


class GPT1ForSequenceClassification(GPT1TaskModel, plain.GPT1ForSequenceClassification):
    """Classification, entailment and, with `config.symmetric`, similarity. One label means regression."""


class GPT1ForMultipleChoice(OpensFormat1Head, GPT1TaskModel, plain.GPT1ForMultipleChoice):
    """Scores each choice, with a softmax over the choices. A row with no tokens is a missing choice."""


class GPT1ForTokenClassification(GPT1PreTrainedModel, plain.GPT1ForTokenClassification):
    """Not in the paper: labels each token from the text up to that token. It has no auxiliary loss."""


class GPT1ForQuestionAnswering(GPT1PreTrainedModel, plain.GPT1ForQuestionAnswering):
    """Not in the paper: scores each token as an answer's first and last. It has no auxiliary loss."""


def find_model_class(name: str, base: Any = GPT1PreTrainedModel) -> Any:
    """Return the class that a config's `architectures` names, be it ours or one that this program has defined."""
    for subclass in reversed(base.__subclasses__()):  # A notebook may have defined it several times.
        found = subclass if subclass.__name__ == name else find_model_class(name, subclass)
        if found is not None:
            return found
    return None
