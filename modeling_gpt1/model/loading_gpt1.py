"""What `from_pretrained` adds to transformers' own: it keeps heads apart and checks the backbone."""

from collections.abc import Collection
from typing import Any

from transformers.conversion_mapping import register_checkpoint_conversion_mapping
from transformers.core_model_loading import ConversionOps, WeightConverter

from .migration_gpt1 import OBSOLETE_WEIGHTS, weight_migrations

RELEASED_MODEL = "openai-community/openai-gpt"

# These heads all call their layer `classifier`, as PEFT needs, but one's weights mean nothing to another.
_CLASSIFIER_HEADS = {"GPT1ForSequenceClassification", "GPT1ForMultipleChoice", "GPT1ForTokenClassification"}
# These arguments of `from_pretrained` say where a checkpoint is.
_LOCATION_ARGUMENTS = ("subfolder", "revision", "cache_dir", "token", "local_files_only")
_BACKBONE_PREFIXES = ("layers.", "embed_", "model.layers.", "model.embed_")
_MAX_LISTED_WEIGHTS = 10


class LoadingMixin:
    """How every model class loads."""

    _keys_to_ignore_on_load_unexpected = OBSOLETE_WEIGHTS

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        """Load a model as in transformers. A head of another kind starts anew.

        A checkpoint that lacks some of its backbone is refused, unless `output_loading_info` asks for
        the report.
        """
        wants_report = kwargs.pop("output_loading_info", False)
        kwargs["output_loading_info"] = True
        model, report = super().from_pretrained(*args, **kwargs)  # type: ignore[misc]
        if not wants_report:
            _check_backbone(model, report["missing_keys"], kwargs)
        if _is_from_another_head(model):
            # If the config were saved alone with the old name, the next load would drop the new head too.
            model.config.architectures = [cls.__name__]
        return (model, report) if wants_report else model


def lacking_weights(checkpoint: str, names: Collection[str]) -> ValueError:
    """Return the error for a checkpoint that lacks some of its weights."""
    listed = ", ".join(sorted(names)[:_MAX_LISTED_WEIGHTS])
    if len(names) > _MAX_LISTED_WEIGHTS:
        listed += ", ..."
    return ValueError(f"{checkpoint} lacks {len(names)} weight(s) that its config.json describes: {listed}.")


def _check_backbone(model: Any, missing_keys: Collection[str], kwargs: dict[str, Any]) -> None:
    """Raise if backbone weights would start at random, unless the caller asked for other blocks."""
    lacking = [key for key in missing_keys if key.startswith(_BACKBONE_PREFIXES)]
    has_checkpoint = model.name_or_path and model.name_or_path != "None"
    if not lacking or not has_checkpoint or hasattr(model, "peft_config"):
        return

    location = {name: kwargs[name] for name in _LOCATION_ARGUMENTS if name in kwargs}
    try:
        saved_config = type(model.config).from_pretrained(model.name_or_path, **location)
    except OSError:  # These are bare weights, with a config from elsewhere.
        return
    has_more_blocks = model.config.num_hidden_layers > saved_config.num_hidden_layers
    has_other_blocks = model.config.lstm_size != saved_config.lstm_size
    if not (has_more_blocks or has_other_blocks):
        raise lacking_weights(model.name_or_path, lacking)


def _is_from_another_head(model: Any) -> bool:
    """Return whether the model is one kind of classifier, and its checkpoint was saved by another kind."""
    own_heads = _CLASSIFIER_HEADS & {cls.__name__ for cls in type(model).__mro__}
    saved_heads = _CLASSIFIER_HEADS & set(model.config.architectures or ())
    return bool(own_heads) and bool(saved_heads - own_heads)


class OnlyOwnHead(ConversionOps):
    """Drops a classifier's weight if another kind of head saved it."""

    def convert(
        self,
        input_dict: dict[str, Any],
        source_patterns: list[str],
        target_patterns: list[str],
        **kwargs: Any,
    ) -> dict[str, Any]:
        if _is_from_another_head(kwargs["model"]):
            return {}
        (tensors,) = input_dict.values()
        (weight,) = tensors
        return {target_patterns[0]: weight}


register_checkpoint_conversion_mapping(
    "gpt1",
    [
        *weight_migrations(),
        WeightConverter("^classifier.weight$", "classifier.weight", operations=[OnlyOwnHead()]),
        WeightConverter("^classifier.bias$", "classifier.bias", operations=[OnlyOwnHead()]),
    ],
    overwrite=True,
)
