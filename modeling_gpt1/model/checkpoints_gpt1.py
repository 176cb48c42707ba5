"""Reads the 2018 checkpoint and our earlier ones, and saves this folder's code with each new one."""

import contextlib
import functools
import hashlib
import importlib
import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers.conversion_mapping import register_checkpoint_conversion_mapping
from transformers.core_model_loading import ConversionOps, Transpose, WeightConverter, WeightRenaming
from transformers.dynamic_module_utils import get_relative_import_files
from transformers.utils import logging

logger = logging.get_logger(__name__)

RELEASED_MODEL = "openai-community/openai-gpt"
NUM_TASK_TOKENS = 4

# Where a checkpoint's `auto_map` points. Each imports all that it needs directly: older releases fetch no deeper.
MODEL_CODE, TOKENIZER_CODE = "architecture_gpt1", "tokenization_gpt1"
AUTO_CLASSES = {
    "AutoConfig": "GPT1Config",
    "AutoModel": "GPT1Model",
    "AutoModelForCausalLM": "GPT1ForCausalLM",
    "AutoModelForSequenceClassification": "GPT1ForSequenceClassification",
    "AutoModelForMultipleChoice": "GPT1ForMultipleChoice",
    "AutoModelForTokenClassification": "GPT1ForTokenClassification",
    "AutoModelForQuestionAnswering": "GPT1ForQuestionAnswering",
}
_CLASSIFIERS = {"GPT1ForSequenceClassification", "GPT1ForMultipleChoice", "GPT1ForTokenClassification"}
_LOCATING_OPTIONS = ("subfolder", "revision", "cache_dir", "token", "local_files_only")
_SEAL = "\n# Saving replaces this copy unless you edit it. "

# Theirs to ours.
CONFIG_NAMES = {
    "n_embd": "hidden_size",
    "n_layer": "num_hidden_layers",
    "n_head": "num_attention_heads",
    "n_positions": "max_position_embeddings",
    "embd_pdrop": "embedding_dropout",
    "attn_pdrop": "attention_dropout",
    "resid_pdrop": "residual_dropout",
    "summary_first_dropout": "classifier_dropout",
    "layer_norm_epsilon": "layer_norm_eps",
    "initializer_range": "initializer_range",
}
LINEAR_NAMES = {
    "attn.c_attn": "attention.qkv_proj",
    "attn.c_proj": "attention.out_proj",
    "mlp.c_fc": "mlp.up_proj",
    "mlp.c_proj": "mlp.down_proj",
}
NORM_NAMES = {"ln_1": "attention_norm", "ln_2": "mlp_norm"}
HEAD_NAMES = {
    "OpenAIGPTForSequenceClassification": "GPT1ForSequenceClassification",
    "OpenAIGPTDoubleHeadsModel": "GPT1ForMultipleChoice",
}


def translate_config(old: dict[str, Any]) -> dict[str, Any]:
    if old.get("afn", "gelu") != "gelu":
        raise ValueError(f"This checkpoint's activation is {old['afn']!r}, and GPT-1's is 'gelu'.")
    new = {ours: old[theirs] for theirs, ours in CONFIG_NAMES.items() if theirs in old}
    new |= {name: old[name] for name in ("id2label", "label2id", "problem_type") if name in old}
    new["architectures"] = [HEAD_NAMES[name] for name in old.get("architectures") or () if name in HEAD_NAMES] or None
    new["add_task_tokens"] = new["architectures"] is None  # their heads learned to read a row's last token
    return new | {"vocab_size": old["vocab_size"] + NUM_TASK_TOKENS, "intermediate_size": 4 * old["n_embd"]}


class AppendTaskTokens(ConversionOps):
    """Gives an embedding table rows for the task tokens, the same ones on every load."""

    def convert(
        self, input_dict: dict[str, Any], source_patterns: list[str], target_patterns: list[str], **kwargs: Any
    ) -> dict[str, Any]:
        ((table,),) = input_dict.values()
        if len(table) + NUM_TASK_TOKENS == kwargs["config"].vocab_size:
            generator = torch.Generator().manual_seed(0)
            noise = 0.02 * torch.randn(NUM_TASK_TOKENS, table.shape[1], generator=generator, device="cpu")
            # Near the mean, the language model finds them unlikely. Near zero, it would give them up to 2%.
            table = torch.cat([table, table.mean(dim=0) + noise.to(table)])
        return {target_patterns[0]: table}


def _is_from_another_head(model: Any) -> bool:
    others = _CLASSIFIERS - {cls.__name__ for cls in type(model).__mro__}
    return others != _CLASSIFIERS and bool(others & set(model.config.architectures or ()))


class OnlyOwnHead(ConversionOps):
    """Three heads call their layer `classifier`, as PEFT needs. None takes the weights of another kind."""

    def convert(
        self, input_dict: dict[str, Any], source_patterns: list[str], target_patterns: list[str], **kwargs: Any
    ) -> dict[str, Any]:
        ((tensor,),) = input_dict.values()
        return {} if _is_from_another_head(kwargs["model"]) else {target_patterns[0]: tensor}


# `OpenAIGPT*`'s names all differ from ours but for `lm_head`, so our own checkpoints pass through unchanged.
register_checkpoint_conversion_mapping(
    "gpt1",
    [
        WeightRenaming(r"^transformer\.", ""),
        WeightRenaming(r"^h\.", "layers."),
        WeightRenaming(r"^score\.", "classifier."),
        WeightRenaming(r"^multiple_choice_head\.summary\.", "classifier."),
        WeightRenaming(r"^choice_classifier\.", "classifier."),  # format 1
        WeightRenaming("positions_embed", "embed_positions"),
        *(WeightRenaming(theirs, ours) for theirs, ours in NORM_NAMES.items()),
        *(WeightRenaming(f"{theirs}.bias", f"{ours}.bias") for theirs, ours in LINEAR_NAMES.items()),
        # They store a matrix as (in, out).
        *(
            WeightConverter(f"{old}.weight", f"{new}.weight", operations=[Transpose()])
            for old, new in LINEAR_NAMES.items()
        ),
        WeightConverter("tokens_embed.weight", "embed_tokens.weight", operations=[AppendTaskTokens()]),
        WeightConverter("lm_head.weight", "lm_head.weight", operations=[AppendTaskTokens()]),
        *(
            WeightConverter(f"^classifier.{x}$", f"classifier.{x}", operations=[OnlyOwnHead()])
            for x in ("weight", "bias")
        ),
    ],
    overwrite=True,
)


@functools.cache
def _give_peft_defaults() -> None:
    """Where PEFT is installed, each method adapts by default the layers that it would in GPT-2."""
    with contextlib.suppress(ImportError, RuntimeError):  # one that does not suit this transformers must not stop us
        for name, table in vars(importlib.import_module("peft.utils.constants")).items():
            if name.endswith("_MODULES_MAPPING") and "gpt2" in table:
                names = (LINEAR_NAMES | NORM_NAMES).items()
                table["gpt1"] = [ours for theirs, ours in names if theirs.endswith(tuple(table["gpt2"]))]


def complete_auto_map(auto_map: dict[str, str] | None) -> dict[str, str]:
    """An entry for every Auto class. One that names a user's own subclass stays."""
    theirs = {auto: name for auto, name in (auto_map or {}).items() if name.split(".")[-1] != AUTO_CLASSES.get(auto)}
    return {auto: f"{MODEL_CODE}.{name}" for auto, name in AUTO_CLASSES.items()} | theirs


def code_files(module: str) -> list[Path]:
    """A module of this folder, and those that it imports."""
    entry = Path(__file__).with_name(f"{module}.py")
    return sorted({entry, *map(Path, get_relative_import_files(entry))})


def _sealed(code: str) -> str:
    return f"{code}{_SEAL}{hashlib.sha256(code.encode()).hexdigest()[:12]}\n"


def save_code(module: str, save_directory: str | os.PathLike[str]) -> None:
    """Each copy ends in its own hash, which tells an earlier release's copy from one that a user has edited."""
    folder = Path(save_directory)
    folder.mkdir(parents=True, exist_ok=True)
    for source in code_files(module):
        code, target = source.read_text(encoding="utf-8"), folder / source.name
        code = code if _SEAL in code else _sealed(code)  # remote code is a copy already
        there = target.read_text(encoding="utf-8", errors="replace") if target.exists() else ""
        if there == code:
            continue
        if there and there != _sealed(there.rpartition(_SEAL)[0]):
            logger.warning(f"{target} was edited, so it stays. It is what trust_remote_code=True will run.")
        else:
            target.write_text(code, encoding="utf-8", newline="\n")


def lacking_weights(checkpoint: str, names: Collection[str]) -> ValueError:
    """Return the error for a checkpoint that is not whole."""
    listed = ", ".join(sorted(names)[:10]) + (", ..." if len(names) > 10 else "")
    return ValueError(f"{checkpoint} lacks {len(names)} weight(s) that its config.json describes: {listed}.")


def _check_backbone(model: Any, missing: Collection[str], options: dict[str, Any]) -> None:
    """Raise for weights that would start at random. A caller who asks for more or other blocks means them to."""
    lacking = [name for name in missing if name.removeprefix("model.").startswith(("layers.", "embed_"))]
    if not lacking or not model.name_or_path or model.name_or_path == "None" or hasattr(model, "peft_config"):
        return
    where = {name: options[name] for name in _LOCATING_OPTIONS if name in options}
    try:
        saved = type(model.config).from_pretrained(model.name_or_path, **where)
    except OSError:  # Bare weights, with a config from elsewhere.
        return
    if model.config.num_hidden_layers <= saved.num_hidden_layers and model.config.lstm_size == saved.lstm_size:
        raise lacking_weights(model.name_or_path, lacking)


class SavesOwnCode:
    """Keeps transformers from copying the code of our classes when they are remote code: it would overwrite edits."""

    @classmethod
    def register_for_auto_class(cls, *args: Any, **kwargs: Any) -> None:
        if cls.__name__ not in (*AUTO_CLASSES.values(), "GPT1Tokenizer"):
            super().register_for_auto_class(*args, **kwargs)  # type: ignore[misc]


class CheckpointMixin(SavesOwnCode):
    """How every model class loads and saves."""

    _keys_to_ignore_on_load_unexpected = [r"\.attn\.bias$", "position_ids$"]  # the 2018 buffers

    def post_init(self) -> None:
        _give_peft_defaults()
        super().post_init()  # type: ignore[misc]

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        """As in transformers. It also reads what `OpenAIGPT*` saved, and starts anew a head of another kind.

        A checkpoint that lacks some of its backbone is refused, unless `output_loading_info` asks for the report.
        """
        output_loading_info = kwargs.pop("output_loading_info", False)
        model, report = super().from_pretrained(*args, output_loading_info=True, **kwargs)  # type: ignore[misc]
        if not output_loading_info:
            _check_backbone(model, report["missing_keys"], kwargs)
        if _is_from_another_head(model):  # its config, saved alone, must not disown the new head
            model.config.architectures = [cls.__name__]
        return (model, report) if output_loading_info else model

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Save in this package's format, also what was loaded from the 2018 one."""
        super().save_pretrained(save_directory, *args, **{"save_original_format": False} | kwargs)  # type: ignore[misc]
        for weights in Path(save_directory).glob("model*.safetensors"):  # safetensors lets only the owner read them
            with contextlib.suppress(OSError):
                if re.fullmatch(r"model(-\d+-of-\d+)?", weights.stem):
                    shutil.copymode(weights.with_name("config.json"), weights)


def _rename_former_head(module: nn.Module, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    for key in [key for key in state_dict if key.startswith(f"{prefix}choice_classifier.")]:
        state_dict[prefix + key.removeprefix(f"{prefix}choice_")] = state_dict.pop(key)


class FormerHeadName(nn.Module):
    """Format 1 called the multiple-choice layer `choice_classifier`. Programs, runs and adapters may still do."""

    _checkpoint_conversion_mapping = {r"^choice_classifier\.": "classifier."}  # PEFT applies it to an adapter

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register_load_state_dict_pre_hook(_rename_former_head)  # Trainer resumes through `load_state_dict`

    @property
    def choice_classifier(self) -> Any:
        return self.classifier

    def named_modules(self, memo: Any = None, prefix: str = "", remove_duplicate: bool = True) -> Iterator[Any]:
        yield from super().named_modules(memo, prefix, remove_duplicate)
        if not remove_duplicate:  # PEFT finds `modules_to_save` among these names. The stand-in repeats no parameter.
            yield f"{prefix}.choice_classifier".lstrip("."), nn.Identity()

    def __setattr__(self, name: str, value: Any) -> None:
        for adapter in value.values() if name == "peft_config" else ():
            if "choice_classifier" in (getattr(adapter, "target_modules", None) or ()):  # PEFT would pass it over
                raise ValueError(
                    "The adapter's target_modules name choice_classifier, which is now classifier. Rename it there, "
                    "and set task_type to null."
                )
        super().__setattr__("classifier" if name == "choice_classifier" else name, value)
