"""Brings an older checkpoint to today's format as it loads. No other file of the classes knows these formats.

| Format | How it differs from the next |
|---|---|
| 2018 | `OpenAIGPT*` saves it, with other names, transposed matrices and no task tokens. |
| 1 | The multiple-choice layer is `choice_classifier`. GPT-2's settings had no effect. |
| 2 | A head's config has no `transform`. The model needs none. |
| 3 | A config has no `add_task_tokens`, and a tokenizer has no `gpt1_format`. |
| 4 | The code is in 22 files, each of which ends in its hash. A streamed text may lack spaces after quotes. |
| 5 | This is today's. |
"""

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, pre_tokenizers
from torch import nn
from transformers.conversion_mapping import register_checkpoint_conversion_mapping
from transformers.core_model_loading import ConversionOps, Transpose, WeightConverter, WeightRenaming

from ..model.configuration_gpt1 import FIXED_SETTINGS, GPT1Config
from .text_rules import STREAMED_QUOTE, build_normalizer, build_stream_step, step_settings, with_text_rules

FORMAT = 5
NUM_TASK_TOKENS = 4

# Each table goes from the name in the 2018 format to ours.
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
# The 2018 format also stores these buffers, which the model does not need.
OBSOLETE_WEIGHTS = [r"\.attn\.bias$", "position_ids$"]

_FORMAT_1_HEAD = "choice_classifier"
# Only the paper's heads rename these. A head of the user's own may well have a layer called `score`.
OLD_HEAD_NAMES = {rf"^{old}\.": "classifier." for old in ("score", r"multiple_choice_head\.summary", _FORMAT_1_HEAD)}
# These are the digests of format 1's normalizers. Today's gives the same words, and also keeps newlines.
_FORMAT_1_NORMALIZERS = ("7a394d38071c", "07dcb980d687")

# Format 1 saved its code in these files.
FORMAT_1_CODE = (
    "auto_gpt1.py",
    "backbone.py",
    "causal_lm.py",
    "config.py",
    "cpu.py",
    "heads.py",
    "lm_head.py",
    "lstm.py",
    "packing.py",
    "positions.py",
    "pretrained.py",
    "released.py",
    "standalone.py",
    "text_rules.py",
    "tokenizer.py",
)
# Formats 2 to 4 saved these files too.
OBSOLETE_CODE = re.compile(
    r"(checkpoints|devices|framing|generation|inputs|kernels|layout|loading|loss|lstm|migration|no_answer|offsets"
    r"|packing|patches|plan|precision|saving|task_batch|text_rules|words)_gpt1\.py"
)
_SEAL = "\n# Saving replaces this copy unless you edit it. "
# The digests of the three files in each release since format 5. A test asks for today's.
_RELEASED_CODE = ("9f1cb562709e", "037234444787", "903a10d506da")


# The config


def migrate_config(values: dict[str, Any]) -> dict[str, Any]:
    """Return a config.json's values in today's format, with the meaning that they were saved with."""
    model_type = GPT1Config.model_type
    saved_type = values.get("model_type", model_type)
    if saved_type == "openai-gpt":
        return _translate_2018_config(values, model_type)
    if saved_type != model_type or "hidden_size" not in values:  # This package has not saved it.
        return values

    # Format 1 stored GPT-2's settings, but built the model without them.
    gpt2_settings = {*FIXED_SETTINGS, *GPT1Config.attribute_map}
    values = {name: value for name, value in values.items() if name not in gpt2_settings}

    architectures = values.get("architectures") or ()
    if "GPT1ForQuestionAnswering" in architectures:
        values.setdefault("no_answer_at_start", False)  # It has not learned a score for `<extract>`.

    if "add_task_tokens" not in values:
        if has_task_head(architectures):  # A trained head goes on reading rows as it learned them.
            values["add_task_tokens"] = False
            values.setdefault("token_types", False)
        else:
            values["token_types"] = True
    return values


def has_task_head(architectures: Collection[str] | None) -> bool:
    """Tell whether a config's `architectures` name a model that was fine-tuned for a task."""
    return any(name.endswith(("Classification", "Choice", "Answering")) for name in architectures or ())


def _translate_2018_config(old: dict[str, Any], model_type: str) -> dict[str, Any]:
    if old.get("afn", "gelu") != "gelu":
        raise ValueError(f"This checkpoint's activation is {old['afn']!r}, and GPT-1's is 'gelu'.")

    new: dict[str, Any] = {"model_type": model_type}
    for old_name, new_name in CONFIG_NAMES.items():
        if old_name in old:
            new[new_name] = old[old_name]
    for name in ("id2label", "label2id", "problem_type"):
        if name in old:
            new[name] = old[name]

    heads = [HEAD_NAMES[name] for name in old.get("architectures") or () if name in HEAD_NAMES]
    new["architectures"] = heads or None
    new["add_task_tokens"] = not heads  # Those heads learned to read a row's last token.
    new["vocab_size"] = old["vocab_size"] + NUM_TASK_TOKENS
    new["intermediate_size"] = 4 * old["n_embd"]
    return new


def migrate_adapter_base(config: Any, adapter_tokenizer: Any) -> None:
    """Adjust the config of an adapter's base model to the format of the adapter's tokenizer."""
    if "gpt1_format" not in adapter_tokenizer.init_kwargs:
        config.add_task_tokens = False  # The adapter's head learned from its rows as they came.


# The tokenizer


def migrate_tokenizer(backend: Tokenizer) -> None:
    """Replace outdated text rules in a loaded tokenizer.json. Any others stay as they were saved."""
    # `OpenAIGPTTokenizer` uses BERT's.
    if isinstance(backend.pre_tokenizer, pre_tokenizers.BertPreTokenizer):
        with_text_rules(backend)
        return
    normalizer = json.dumps(step_settings(backend.normalizer), sort_keys=True)
    if digest(normalizer) in _FORMAT_1_NORMALIZERS:
        backend.normalizer = build_normalizer()
    decoder = json.dumps(step_settings(backend.decoder))
    if '"Fuse"' in decoder and json.dumps(STREAMED_QUOTE) not in decoder:
        backend.decoder = decoders.Sequence([backend.decoder, build_stream_step()])


# The code


def is_released_code(code: str) -> bool:
    """Tell whether this is the text of a file that a release saved with its checkpoints, with no edit."""
    before_seal, _, seal = code.rpartition(_SEAL)
    return digest(code) in _RELEASED_CODE or seal == f"{digest(before_seal)}\n"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


# The weights


def register_weight_migrations() -> None:
    """Tell `from_pretrained` how to convert a backbone of 2018. Today's weights pass unchanged."""
    migrations = [
        WeightRenaming(r"^transformer\.(h|tokens_embed|positions_embed)\.", r"\1."),
        WeightRenaming(r"^h\.", "layers."),
        WeightRenaming("positions_embed", "embed_positions"),
    ]
    for old, new in NORM_NAMES.items():
        migrations.append(WeightRenaming(rf"^layers\.(\d+)\.{old}\.", rf"layers.\1.{new}."))
    for old, new in LINEAR_NAMES.items():
        migrations.append(WeightRenaming(f"{old}.bias", f"{new}.bias"))
    for old, new in LINEAR_NAMES.items():  # The 2018 format stores a matrix as (in, out).
        migrations.append(WeightConverter(f"{old}.weight", f"{new}.weight", operations=[Transpose()]))
    for old, new in {"tokens_embed": "embed_tokens", "lm_head": "lm_head"}.items():
        migrations.append(WeightConverter(f"{old}.weight", f"{new}.weight", operations=[AppendTaskTokens()]))
    register_checkpoint_conversion_mapping(GPT1Config.model_type, migrations, overwrite=True)


class AppendTaskTokens(ConversionOps):
    """Adds rows for the task tokens to an embedding table that lacks them, the same rows on every load."""

    def convert(
        self,
        input_dict: dict[str, Any],
        source_patterns: list[str],
        target_patterns: list[str],
        **kwargs: Any,
    ) -> dict[str, Any]:
        (tensors,) = input_dict.values()
        (table,) = tensors
        if len(table) + NUM_TASK_TOKENS == kwargs["config"].vocab_size:
            generator = torch.Generator().manual_seed(0)
            noise = 0.02 * torch.randn(NUM_TASK_TOKENS, table.shape[1], generator=generator, device="cpu")
            # Near the mean, the language model finds them unlikely. Near zero, it would give them up to 2%.
            new_rows = table.mean(dim=0) + noise.to(table)
            table = torch.cat([table, new_rows])
        return {target_patterns[0]: table}


class OpensFormat1Head(nn.Module):
    """Renames format 1's multiple-choice layer while Trainer or PEFT loads it. Both bypass `from_pretrained`."""

    # PEFT renames an adapter's weights with this.
    _checkpoint_conversion_mapping = {rf"^{_FORMAT_1_HEAD}\.": "classifier."}

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        if f"{_FORMAT_1_HEAD}.weight" in state_dict:
            state_dict = {name.replace(_FORMAT_1_HEAD, "classifier"): x for name, x in state_dict.items()}
        return super().load_state_dict(state_dict, *args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "peft_config":  # PEFT sets this between adding an adapter's layers and loading their weights.
            for adapter_name, adapter in value.items():
                _migrate_adapter(self, adapter_name, adapter)
        super().__setattr__(name, value)


def _migrate_adapter(model: Any, name: str, adapter: Any) -> None:
    """Follow an adapter's settings that name the old layer, which PEFT has silently skipped."""
    if _FORMAT_1_HEAD in (getattr(adapter, "target_modules", None) or ()):
        raise ValueError(
            "The adapter's target_modules name choice_classifier, which is now classifier. "
            "Rename it there, and set task_type to null."
        )
    saved = getattr(adapter, "modules_to_save", None) or []
    if _FORMAT_1_HEAD in saved and "classifier" not in saved:
        from peft.utils import ModulesToSaveWrapper

        saved[saved.index(_FORMAT_1_HEAD)] = "classifier"
        model.classifier = ModulesToSaveWrapper(model.classifier, name)
