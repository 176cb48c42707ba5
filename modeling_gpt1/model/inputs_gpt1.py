"""Turns the decoder's arguments into what its blocks take: embeddings, positions and a mask."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Cache
from transformers.masking_utils import create_causal_mask
from transformers.modeling_outputs import BaseModelOutputWithPast
from transformers.utils import logging
from transformers.utils.generic import is_flash_attention_requested

from .configuration_gpt1 import GPT1Config
from .devices_gpt1 import host_device, is_eager, send, to_host
from .packing_gpt1 import Mask, Packing, TextBounds

logger = logging.get_logger(__name__)

# What transformers calls the key-value cache: "past_key_values" before release 5.24, and "cache" since.
CACHE = dataclasses.fields(BaseModelOutputWithPast)[1].name


@dataclasses.dataclass
class Layout:
    """A finished mask and the positions. The decoder takes it as a mask, and then reads no tensor's values."""

    mask: Tensor  # (rows, 1, width, width)
    positions: Tensor  # (rows, width)


def cache_arguments(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Make `forward` take the cache by either name, and build one in training mode only on request."""
    signature = inspect.signature(forward)
    names = list(signature.parameters)
    use_cache_index = names.index("use_cache") if "use_cache" in names else len(names)

    @functools.wraps(forward)
    def wrapper(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        cache = kwargs.pop("past_key_values", None)
        if cache is not None and kwargs.get("cache") is None:
            kwargs["cache"] = cache
        use_cache_is_given = len(args) >= use_cache_index or kwargs.get("use_cache") is not None
        if self.training and not use_cache_is_given:
            kwargs["use_cache"] = False
        return forward(self, *args, **kwargs)

    # Trainer, `generate` and PEFT pass only the arguments that they find in the signature.
    *parameters, var_keyword = signature.parameters.values()
    for name in ("past_key_values", "token_type_ids"):
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None))
    parameters.append(var_keyword)
    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return wrapper


def token_shape(input_ids: Tensor | None, inputs_embeds: Tensor | None) -> torch.Size:
    """Return the shape that the input has as ids, whether it came as ids or as embeddings."""
    if input_ids is not None and inputs_embeds is None:
        return input_ids.shape
    if inputs_embeds is not None and input_ids is None:
        return inputs_embeds.shape[:-1]
    raise ValueError("Pass exactly one of input_ids and inputs_embeds.")


def embed(
    decoder: Any, input_ids: Tensor | None, inputs_embeds: Tensor | None, token_type_ids: Tensor | None
) -> tuple[Tensor, torch.Size]:
    """Return the embeddings as (rows, length, hidden), and the shape for the decoder's output."""
    shape = token_shape(input_ids, inputs_embeds)
    if math.prod(shape) == 0:
        raise ValueError(
            "The input has no tokens. An empty text has none, unless the tokenizer has task_tokens=True.",
        )
    length = shape[-1]

    if input_ids is not None:
        if input_ids.ndim != 2:
            input_ids = input_ids.reshape(-1, length)
        inputs_embeds = decoder.embed_tokens(input_ids)
    assert inputs_embeds is not None
    if inputs_embeds.ndim != 3:
        inputs_embeds = inputs_embeds.reshape(-1, *inputs_embeds.shape[-2:])

    if token_type_ids is not None:
        if decoder.config.token_types:
            inputs_embeds = inputs_embeds + decoder.embed_tokens(token_type_ids.reshape(-1, length))
        elif is_eager(token_type_ids):
            logger.warning_once(
                "This model was trained with token_types=False, so it ignores token_type_ids.",
            )
    return inputs_embeds, torch.Size((*shape, inputs_embeds.shape[-1]))


def mask_and_positions(
    config: GPT1Config, embeddings: Tensor, mask: Any, position_ids: Tensor | None, cache: Cache | None
) -> tuple[Mask, Tensor]:
    """Return what each token may attend to, and its position. The mask is None where causality is enough."""
    if isinstance(mask, Packing):
        return mask, mask.positions[None]
    if isinstance(mask, Layout):
        return mask.mask, mask.positions

    rows, length = embeddings.shape[:2]
    if mask is not None and mask.ndim in (1, 3):
        mask = mask.reshape(rows, -1)
    if position_ids is not None and position_ids.ndim != 2:
        position_ids = position_ids.reshape(-1, length)

    padding_mask = mask if mask is not None and mask.ndim == 2 else None
    padding_mask, position_ids = to_host(padding_mask, position_ids)
    if padding_mask is not None:
        mask = padding_mask
    # Positions that restart mark the start of a document, but only where there is no mask.
    document_positions = position_ids if mask is None else None

    if position_ids is None:
        position_ids = _default_positions(embeddings, padding_mask, cache)
    # The limit is on positions, not on a row's width: a row may hold padding or several documents.
    if is_eager(position_ids):
        config.check_fits_context(int(position_ids.max()) + 1)
    position_ids = send(position_ids, embeddings.device)
    return _attention_mask(config, embeddings, mask, document_positions, cache), position_ids


def _default_positions(embeddings: Tensor, padding_mask: Tensor | None, cache: Cache | None) -> Tensor:
    length = embeddings.shape[1]
    if padding_mask is not None:
        # The position embeddings are absolute, so left padding must not shift the real tokens.
        positions = (padding_mask.long().cumsum(dim=-1) - 1).clamp(min=0)
        return positions[:, -length:]
    if cache is None:
        return torch.arange(length, device=host_device(embeddings))[None]
    return torch.arange(length, device=embeddings.device)[None] + cache.get_seq_length()


def _attention_mask(
    config: GPT1Config,
    embeddings: Tensor,
    mask: Tensor | None,
    document_positions: Tensor | None,
    cache: Cache | None,
) -> Mask:
    """Build the usual masks here, because transformers would read values back from the GPU to build them."""
    device = embeddings.device
    rows, length = embeddings.shape[:2]

    if is_flash_attention_requested(config):
        has_4d_mask = mask is not None and mask.ndim == 4
        has_static_cache = getattr(cache, "is_compileable", False)
        if has_4d_mask or has_static_cache:
            raise ValueError(
                'Flash attention takes neither a 4D mask nor a static cache. Use attn_implementation="sdpa".'
            )
        if document_positions is not None and cache is None:
            # transformers finds the documents only in a batch of one row.
            return _document_bounds(document_positions.expand(rows, -1), device)

    is_sdpa = config._attn_implementation == "sdpa"
    is_plainly_causal = cache is None and document_positions is None and getattr(config, "is_causal", True)
    if is_plainly_causal and mask is not None and mask.ndim == 2 and is_eager(mask):
        is_right_padded = (mask[:, 1:] <= mask[:, :-1]).all()
        if is_right_padded:
            # No real token looks ahead at the padding, and without a mask SDPA can use its flash kernel.
            mask = None
        elif is_sdpa:
            is_real_key = send(mask.bool(), device)[:, None, None]
            return is_real_key.expand(rows, 1, length, length).tril()
    if is_plainly_causal and mask is None and is_sdpa:
        return None  # Older releases of transformers would build a mask under torch.compile.

    if isinstance(mask, Tensor):
        mask = send(mask, device)
    if document_positions is not None:
        document_positions = send(document_positions, device)
    return create_causal_mask(config, embeddings, mask, position_ids=document_positions, **{CACHE: cache})


def _document_bounds(positions: Tensor, device: torch.device) -> TextBounds:
    """Start a document at each row, and wherever a position does not follow the one before it."""
    is_start = F.pad(positions.diff() != 1, (1, 0), value=True)
    document_number = is_start.flatten().cumsum(dim=0)  # The first is 1.
    return TextBounds.from_lengths(document_number.bincount()[1:], device)
