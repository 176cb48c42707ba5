"""Brings an older checkpoint to today's format as it loads. No other file of the model knows these formats.

| Format | How it differs from the next |
|---|---|
| 2018 | `OpenAIGPT*` saves it, with other names, transposed matrices and no task tokens. |
| 1 | The multiple-choice layer is `choice_classifier`. GPT-2's settings had no effect. |
| 2 | A head's config has no `transform`. The model needs none. |
| 3 | A config has no `add_task_tokens`, and a tokenizer has no `gpt1_format`. |
| 4 | This is today's. |
"""

import hashlib
import json
from collections.abc import Collection, Iterator
from typing import Any

import torch
from tokenizers import Tokenizer, pre_tokenizers
from torch import nn
from transformers.core_model_loading import ConversionOps, Transpose, WeightConverter, WeightRenaming

from .text_rules_gpt1 import build_normalizer, step_settings, with_text_rules

FORMAT = 4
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
# These are the digests of format 1's normalizers. Today's gives the same words, and also keeps newlines.
_FORMAT_1_NORMALIZERS = ("7a394d38071c", "07dcb980d687")


# The config


def migrate_config(
    values: dict[str, Any],
    model_type: str,
    gpt2_settings: Collection[str],
) -> dict[str, Any]:
    """Return a config.json's values in today's format, with the meaning that they were saved with."""
    saved_type = values.get("model_type", model_type)
    if saved_type == "openai-gpt":
        return _translate_2018_config(values, model_type)
    if saved_type != model_type or "hidden_size" not in values:  # This package has not saved it.
        return values

    # Format 1 stored GPT-2's settings, but built the model without them.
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
    if hashlib.sha256(normalizer.encode()).hexdigest()[:12] in _FORMAT_1_NORMALIZERS:
        backend.normalizer = build_normalizer()


# The weights


def weight_migrations() -> list[Any]:
    """Return the conversions that `from_pretrained` applies. Today's weights pass unchanged."""
    migrations = [
        WeightRenaming(r"^transformer\.", ""),
        WeightRenaming(r"^h\.", "layers."),
        WeightRenaming(r"^score\.", "classifier."),
        WeightRenaming(r"^multiple_choice_head\.summary\.", "classifier."),
        WeightRenaming(rf"^{_FORMAT_1_HEAD}\.", "classifier."),
        WeightRenaming("positions_embed", "embed_positions"),
    ]
    for old, new in NORM_NAMES.items():
        migrations.append(WeightRenaming(old, new))
    for old, new in LINEAR_NAMES.items():
        migrations.append(WeightRenaming(f"{old}.bias", f"{new}.bias"))
    for old, new in LINEAR_NAMES.items():  # The 2018 format stores a matrix as (in, out).
        migrations.append(WeightConverter(f"{old}.weight", f"{new}.weight", operations=[Transpose()]))
    for old, new in {"tokens_embed": "embed_tokens", "lm_head": "lm_head"}.items():
        migrations.append(WeightConverter(f"{old}.weight", f"{new}.weight", operations=[AppendTaskTokens()]))
    return migrations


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


class MultipleChoiceMigration(nn.Module):
    """Opens format 1's multiple-choice layer in Trainer and PEFT, which bypass `from_pretrained`."""

    # PEFT renames an adapter's weights with this.
    _checkpoint_conversion_mapping = {rf"^{_FORMAT_1_HEAD}\.": "classifier."}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Trainer resumes with `load_state_dict`.
        self.register_load_state_dict_pre_hook(_rename_format_1_head)

    # A stored adapter's `modules_to_save` names the old layer. PEFT looks for that name among
    # `named_modules`, fetches the layer with `get_submodule`, and assigns its wrapper to the same name.

    def named_modules(
        self,
        memo: Any = None,
        prefix: str = "",
        remove_duplicate: bool = True,
    ) -> Iterator[Any]:
        yield from super().named_modules(memo, prefix, remove_duplicate)
        if not remove_duplicate and not prefix:
            yield _FORMAT_1_HEAD, nn.Identity()  # The real layer would repeat its parameters.

    def get_submodule(self, target: str) -> nn.Module:
        return super().get_submodule("classifier" if target == _FORMAT_1_HEAD else target)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "peft_config":
            _refuse_adapters_on_format_1_head(value)
        super().__setattr__("classifier" if name == _FORMAT_1_HEAD else name, value)


def _rename_format_1_head(module: nn.Module, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    old_prefix = f"{prefix}{_FORMAT_1_HEAD}."
    for key in list(state_dict):
        if key.startswith(old_prefix):
            state_dict[f"{prefix}classifier.{key.removeprefix(old_prefix)}"] = state_dict.pop(key)


def _refuse_adapters_on_format_1_head(peft_configs: dict[str, Any]) -> None:
    """Raise for an adapter whose `target_modules` name the old layer, which PEFT would silently skip."""
    for adapter in peft_configs.values():
        if _FORMAT_1_HEAD in (getattr(adapter, "target_modules", None) or ()):
            raise ValueError(
                "The adapter's target_modules name choice_classifier, which is now classifier. "
                "Rename it there, and set task_type to null."
            )
