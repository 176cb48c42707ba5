"""Turns a call's arguments into what the blocks compute on: embeddings, masks, positions and packed rows.

The host works these out, from one copy of the ids and the mask. Each value read back would make it wait for a GPU.
"""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Cache
from transformers.masking_utils import create_causal_mask
from transformers.modeling_outputs import BaseModelOutputWithPast
from transformers.utils import logging
from transformers.utils.generic import is_flash_attention_requested

from .configuration_gpt1 import GPT1Config
from .framing_gpt1 import Frame, drop_frame, is_token
from .kernels_gpt1 import attention_kernel, is_eager

logger = logging.get_logger(__name__)

CACHE = dataclasses.fields(BaseModelOutputWithPast)[1].name  # "past_key_values" before transformers 5.24
IGNORED = -100
_OUTPUTS = ("output_hidden_states", "output_attentions")
_ADAPTERS_BY_ROW = ("POLY", "XLORA", "SHADOW")  # the PEFT methods that hand the blocks something for each row
# On a CPU a further attention call takes about as long as this many query-key pairs do. A GPU gets one call.
_PAIRS_PER_CALL = 4096


def cache_arguments(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Take the cache by either of its names, and in training mode make one only on request."""
    signature = inspect.signature(forward)
    *named, rest = signature.parameters.values()
    use_cache_place = [*signature.parameters, "use_cache"].index("use_cache")

    @functools.wraps(forward)
    def wrapper(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if (cache := kwargs.pop("past_key_values", None)) is not None and kwargs.get("cache") is None:
            kwargs["cache"] = cache
        if self.training and len(args) < use_cache_place and kwargs.get("use_cache") is None:
            kwargs["use_cache"] = False
        return forward(self, *args, **kwargs)

    # Trainer, `generate` and PEFT pass only what they find in the signature.
    more = (inspect.Parameter(name, rest.KEYWORD_ONLY, default=None) for name in ("past_key_values", "token_type_ids"))
    wrapper.__signature__ = signature.replace(parameters=[*named, *more, rest])  # type: ignore[attr-defined]
    return wrapper


def replicas_own_hooks(forward: Callable[..., Any]) -> Callable[..., Any]:
    """`nn.DataParallel`'s replicas share their hooks. Each adds those that record states, which then would repeat."""

    @functools.wraps(forward)
    def wrapper(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        for module in self.modules() if getattr(self, "_is_replica", False) else ():
            if hasattr(module, "_forward_hooks"):
                module._forward_hooks = module._forward_hooks.copy()
        return forward(self, *args, **kwargs)

    return wrapper


def _on_host(*tensors: Tensor | None) -> list[Any]:
    """Ids, masks and positions, fetched in one transfer. Where Python may not read them, they stay."""
    away = {i: x for i, x in enumerate(tensors) if x is not None and not x.is_cpu and is_eager(x)}
    fetched = list(tensors)
    if away:
        parts = torch.cat([x.flatten().long() for x in away.values()]).cpu().split([x.numel() for x in away.values()])
        for (i, x), part in zip(away.items(), parts, strict=True):
            fetched[i] = part.view(x.shape).to(x.dtype)
    return fetched


def _host(x: Tensor) -> torch.device:
    """Where `_on_host` would leave `x`."""
    return torch.device("cpu") if is_eager(x) else x.device


def send(x: Tensor, device: torch.device) -> Tensor:
    """`x.to(device)`, without waiting for the work that CUDA has queued."""
    return x.to(device, non_blocking=device.type == "cuda")


def _token_shape(ids: Tensor | None, embeds: Tensor | None) -> torch.Size:
    if ids is not None and embeds is None:
        return ids.shape
    if embeds is not None and ids is None:
        return embeds.shape[:-1]
    raise ValueError("Pass exactly one of input_ids and inputs_embeds.")


def _repeat_ends(rows: Tensor) -> Tensor:
    return torch.cat([rows[:, :1], rows, rows[:, -1:]], dim=-1)


def embed(model: Any, ids: Tensor | None, embeds: Tensor | None, types: Tensor | None) -> tuple[Tensor, torch.Size]:
    """The tokens' embeddings as (rows, length, hidden), and the shape that the output must have."""
    shape = _token_shape(ids, embeds)
    if math.prod(shape) == 0:
        raise ValueError("The input has no tokens. An empty text has none, unless the tokenizer has task_tokens=True.")
    length = shape[-1]
    if ids is not None:
        embeds = model.embed_tokens(ids if ids.ndim == 2 else ids.reshape(-1, length))
    assert embeds is not None
    if embeds.ndim != 3:
        embeds = embeds.reshape(-1, *embeds.shape[-2:])
    if types is not None and model.config.token_types:
        embeds = embeds + model.embed_tokens(types.reshape(-1, length))
    elif types is not None and is_eager(types):
        logger.warning_once("This model was trained with token_types=False, so it passes over token_type_ids.")
    return embeds, torch.Size((*shape, embeds.shape[-1]))


def mask_and_positions(
    config: GPT1Config, tokens: Tensor, mask: Any, positions: Tensor | None, cache: Cache | None
) -> tuple["Mask", Tensor]:
    """What each token may attend to, and where it stands. There is no mask where causality is enough."""
    if isinstance(mask, Packing):
        return mask, mask.positions[None]
    rows, length = tokens.shape[:2]
    if mask is not None and mask.ndim in (1, 3):
        mask = mask.reshape(rows, -1)
    if positions is not None and positions.ndim != 2:
        positions = positions.reshape(-1, length)
    padding, positions = _on_host(mask if mask is not None and mask.ndim == 2 else None, positions)
    documents = positions if mask is None else None  # positions mark documents only where there is no mask

    if positions is None and padding is not None:
        # Real tokens only: the position embeddings are absolute, so left padding must not shift them.
        positions = (padding.long().cumsum(dim=-1) - 1).clamp(min=0)[:, -length:]
    elif positions is None and cache is None:
        positions = torch.arange(length, device=_host(tokens))[None]
    elif positions is None and cache is not None:
        positions = torch.arange(length, device=tokens.device)[None] + cache.get_seq_length()
    positions = send(_within_context(config, positions), tokens.device)
    return _attention_mask(config, tokens, mask if padding is None else padding, documents, cache), positions


def _attention_mask(
    config: GPT1Config, tokens: Tensor, mask: Tensor | None, documents: Tensor | None, cache: Cache | None
) -> "Mask":
    """The library's mask, but for the usual cases, in which the library would read values back from the device."""
    device, (rows, length) = tokens.device, tokens.shape[:2]
    is_sdpa, is_flash = config._attn_implementation == "sdpa", is_flash_attention_requested(config)
    if is_flash and ((mask is not None and mask.ndim == 4) or getattr(cache, "is_compileable", False)):
        raise ValueError('Flash attention takes neither a 4D mask nor a static cache. Use attn_implementation="sdpa".')
    if is_flash and documents is not None and cache is None:  # the library finds documents only in a batch of one
        is_start = F.pad(documents.expand(rows, -1).diff() != 1, (1, 0), value=True).flatten()
        return _Texts.of(is_start.cumsum(dim=0).bincount()[1:], device)

    is_plain = cache is None and documents is None and getattr(config, "is_causal", True)
    if is_plain and mask is not None and mask.ndim == 2 and is_eager(mask):
        if (mask[:, 1:] <= mask[:, :-1]).all():
            mask = None  # no real token looks ahead at right padding, and without a mask SDPA can use its flash kernel
        elif is_sdpa:
            return send(mask.bool(), device)[:, None, None].expand(rows, 1, length, length).tril()
    if is_plain and mask is None and is_sdpa:  # older releases build one to compile
        return None
    mask, documents = (send(x, device) if isinstance(x, Tensor) else x for x in (mask, documents))
    return create_causal_mask(config, tokens, mask, position_ids=documents, **{CACHE: cache})


def _within_context(config: GPT1Config, positions: Tensor) -> Tensor:
    """The limit is on positions, not on a row's width: a row may hold padding or several documents."""
    if is_eager(positions) and (needed := int(positions.max()) + 1) > config.max_position_embeddings:
        raise ValueError(
            f"The text has reached {needed} tokens, and the model's context holds {config.max_position_embeddings}. "
            "Shorten it (truncation=True), or generate fewer new tokens."
        )
    return positions


def next_tokens(hidden: Tensor, labels: Tensor, **kwargs: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Each place's state, its target and its weight in the mean over all of the labels."""
    targets = kwargs.get("shift_labels")
    targets = (F.pad(labels[..., 1:], (0, 1), value=IGNORED) if targets is None else targets).flatten()
    counted = targets != IGNORED
    count = kwargs.get("num_items_in_batch")  # Trainer's, over all micro-batches and devices; (1, 1) in DataParallel
    weights = counted.float() / (counted.sum().clamp(min=1) if count is None else count)
    return hidden.flatten(0, -2), targets * counted, weights.flatten().float()


def _left_align(real: Tensor) -> Tensor:
    """The order that moves each row's real tokens to its front."""
    places = torch.arange(real.shape[-1], device=real.device)
    return torch.where(real, places, places + real.shape[-1]).argsort(dim=-1)  # ONNX has no stable sort


class Rows:
    """A task head's input, as (examples * choices, length). The ids and the mask are kept on the host.

    Args:
        choices: The rows that belong to one example, or none if the input is (examples, choices, length).
        kwargs: For the decoder.
    """

    def __init__(
        self,
        head: Any,
        ids: Tensor | None,
        mask: Tensor | None,
        positions: Tensor | None,
        cache: Cache | None,
        embeds: Tensor | None,
        choices: int | None = 1,
        token_type_ids: Tensor | None = None,
        packing: bool | None = None,
        auxiliary_loss: bool = False,
        **kwargs: Any,
    ) -> None:
        self.head, self.decoder, self.config, self.kwargs = head, head.model, head.config, kwargs
        self.packing, self.wants_auxiliary_loss = packing, auxiliary_loss
        if ids is not None and ids.shape[-1] == 0:  # blank texts alone get one place of padding
            ids = F.pad(ids.long(), (0, 1))
            mask = torch.zeros_like(ids) if mask is None else F.pad(mask, (0, 1))
        shape = _token_shape(ids, embeds)
        if len(shape) != (2 if choices else 3) or shape[0] % (choices or 1):
            wanted = "(batch, length)" if choices == 1 else "(batch, choices, length), or its rows and num_choices"
            raise ValueError(f"This head takes {wanted}, not {tuple(shape)}.")

        self.choices, self.in_both_orders = choices or shape[1], False
        if not choices:
            positions = None if positions is None else positions.expand(shape)
            ids, mask, positions = (None if x is None else x.flatten(0, 1) for x in (ids, mask, positions))
            if cache is not None:
                cache.batch_repeat_interleave(self.choices)
        self.ids, padding = _on_host(ids, mask if mask is not None and mask.ndim == 2 else None)
        self.positions, self.cache = positions, cache
        self.may_share = token_type_ids is None or not self.config.token_types

        if padding is not None:
            mask, self.real = padding, padding[:, -shape[-1] :].bool()  # it may also cover the cache
        elif self.ids is not None:
            self.real = self._not_padding(self.ids)
        elif embeds is not None:
            self.real = torch.ones(math.prod(shape[:-1]), shape[-1], dtype=torch.bool, device=_host(embeds))
        past = 0 if cache is None else cache.get_seq_length()
        self.mask = F.pad(self.real, (past, 0), value=True) if mask is None else mask

        self.is_widened = self._add_task_tokens()
        if self.is_widened and ids is not None:
            ids = send(self.ids, ids.device)
            token_type_ids = None if token_type_ids is None else _repeat_ends(token_type_ids.reshape(-1, shape[-1]))
        # Before any packing, so that NEFTune and other hooks on the embeddings always see rows.
        self.embeds, _ = embed(self.decoder, ids, embeds, token_type_ids)

    def _add_task_tokens(self) -> bool:
        """Frame the rows that lack a task token, and return whether the rows have become wider."""
        config = self.config
        wants_frame = config.add_task_tokens or config.transform is not None  # as a head from `finetune` does
        if self.ids is None or not wants_frame or config.bos_token_id is None or config.eos_token_id is None:
            return False
        # Among several choices, a row with no tokens is a missing one.
        frame = Frame.find(config, self.ids, self.real, frames_empty_rows=self.choices == 1)
        if is_eager(self.ids) and not frame.is_needed():
            return False
        has_fixed_places = self.cache is not None or self.kwargs.get("use_cache") or self.mask.ndim != 2
        if has_fixed_places or not config.add_task_tokens:
            if is_eager(self.ids):
                logger.warning_once(
                    "A text lacks <start> or <extract>, and the head cannot add them here. "
                    "Load the tokenizer with task_tokens=True."
                )
            return False
        self.ids = frame.widen_ids(config, self.ids)
        self.mask = self.real = frame.widen_mask(self.real, config.max_position_embeddings)
        if self.positions is not None:
            self.positions = frame.widen_positions(self.positions, self.real)
        return True

    def _not_padding(self, ids: Tensor) -> Tensor:
        """Where a framed text is padded with <extract>, the one that follows its last word is its own."""
        real, is_extract = ~is_token(ids, self.config.pad_token_id), is_token(ids, self.config.eos_token_id)
        follows_word = F.pad(real & ~is_extract, (1, 0))[:, :-1]
        is_framed = is_token(ids, self.config.bos_token_id).any(dim=-1, keepdim=True)
        return (real & ~(is_framed & is_extract)) | (is_framed & is_extract & follows_word)

    @property
    def is_empty(self) -> Tensor:
        """(examples, choices)."""
        return ~self.real.any(dim=-1).view(-1, self.choices)

    def add_other_order(self) -> None:
        """Follow each row `<start> a <delim> b <extract>` with the row `<start> b <delim> a <extract>`."""
        rank = self.real.long().cumsum(dim=-1) - 1  # among the row's real tokens

        def find(token: int) -> Tensor:
            if self.ids is not None:
                return (self.ids == token) & self.real
            found = (self.embeds == self.decoder.get_input_embeddings().weight[token]).all(dim=-1)
            return found.to(self.real.device) & self.real

        is_delimiter = find(self.config.sep_token_id)
        found = is_delimiter.sum(dim=-1)
        if is_eager(found) and (found < 1 if self.ids is None else found != 1).any():
            raise ValueError("A symmetric model reads pairs: each row needs one <delim>, as tokenizer(a, b) gives it.")
        delimiter, extract = (rank * is_delimiter).amax(dim=-1, keepdim=True), rank[:, -1:]
        # Embeddings may begin with a learnt prompt, which stays in front.
        start = (rank * find(self.config.bos_token_id)).amax(dim=-1, keepdim=True) if self.ids is None else 0
        moved = start + extract - delimiter  # the delimiter's new rank
        source = torch.where(rank < moved, rank - start + delimiter, rank - moved + start)
        source = torch.where(rank == moved, delimiter, source)
        moves = self.real & (rank > start) & (rank < extract)
        places = torch.arange(rank.shape[-1], device=rank.device)
        source = torch.where(moves, _left_align(self.real).gather(-1, source * moves), places)

        def with_other(x: Tensor, source: Tensor) -> Tensor:
            return torch.stack([x, x.gather(1, source.expand_as(x))], dim=1).flatten(0, 1)

        self.embeds = with_other(self.embeds, send(source, self.embeds.device)[..., None])
        self.ids = None if self.ids is None else with_other(self.ids, source)
        self.positions = None if self.positions is None else self.positions.expand_as(rank).repeat_interleave(2, dim=0)
        self.real, self.mask = (x.repeat_interleave(2, dim=0) for x in (self.real, self.mask))
        if self.cache is not None:
            self.cache.batch_repeat_interleave(2)
        self.choices, self.in_both_orders = 2, True

    def _should_pack(self) -> bool:
        """Never where something needs the rows: their states, a cache, a value for each of them, or fixed shapes."""
        wishes = (self.packing, self.config.packing, self.head.training)
        needs_rows = (
            any(self.kwargs.get(name) or getattr(self.config, name) for name in _OUTPUTS)
            or any(isinstance(value, Tensor) and value.ndim for value in self.kwargs.values())
            or any(adapter.peft_type in _ADAPTERS_BY_ROW for adapter in getattr(self.head, "peft_config", {}).values())
            or self.kwargs.get("use_cache")
            or not self.kwargs.get("is_causal", getattr(self.config, "is_causal", True))
            or (self.cache is not None or self.positions is not None or self.mask.ndim != 2)
            or torch.compiler.is_exporting()
            or not (is_eager(self.real) or torch.compiler.is_compiling())
        )
        return next(wish for wish in wishes if wish is not None) and not needs_rows

    def read(self) -> tuple[Tensor, BaseModelOutputWithPast]:
        """Run the decoder. Return each row's last state, (examples, choices, hidden), and the decoder's output."""
        self.order, self.lengths = _left_align(self.real), self.real.sum(dim=-1, keepdim=True)
        kwargs = self.kwargs | {"use_cache": bool(self.kwargs.get("use_cache")), "return_dict": True}
        self.is_packed = self._should_pack()
        if self.is_packed:
            shape = (-1, 1 if self.in_both_orders else self.choices, self.real.shape[-1])
            ids = self.ids.reshape(shape) if self.ids is not None and self.may_share else None
            packing = _untraced_packing(self.config, self.real.reshape(shape), ids, self.embeds.device)
            out = self.decoder(attention_mask=packing, inputs_embeds=packing.pack(self.embeds), **kwargs)
            index = packing.index.flatten(0, 1).to(self.real.device)
        else:
            inputs = {"attention_mask": self.mask, "position_ids": self.positions, "cache": self.cache}
            out = self.decoder(inputs_embeds=self.embeds, **inputs, **kwargs)
            rows, length = self.order.shape
            index = self.order + length * torch.arange(rows, device=self.order.device)[:, None]
        self.hidden = out.last_hidden_state.flatten(0, 1)
        self.index = index  # (rows, length): the state of each left-aligned place

        last = (self.lengths - 1).clamp(min=0)
        if self.is_widened:
            drop_frame(out)
        for name in ("hidden_states", "attentions") if self.in_both_orders else ():
            if out.get(name):  # the given rows come first
                out[name] = tuple(x if x is None else torch.cat([x[::2], x[1::2]]) for x in out[name])
        extract = self.hidden[send(index.gather(-1, last).view(-1, self.choices), self.hidden.device)]
        return extract.masked_fill(send(self.is_empty[..., None], extract.device), 0), out

    def can_add_auxiliary_loss(self, task_loss: Tensor | None) -> bool:
        """If a training pass cannot have it, say why."""
        if self.ids is not None and (task_loss is not None or self.wants_auxiliary_loss):
            return True
        if torch.is_grad_enabled() and not torch.compiler.is_compiling():
            cause = (
                "it needs input_ids, and the head got embeddings, as in prompt tuning."
                if self.ids is None
                else "the head got no labels, as under Trainer's label_smoothing_factor or compute_loss_func. "
                "modeling_gpt1.training.GPT1Trainer keeps it with both."
            )
            logger.warning_once(f"Training without the auxiliary loss: {cause} If you mean to, set lm_loss_weight=0.")
        return False

    def next_tokens(self) -> tuple[Tensor, Tensor, Tensor]:
        """After `read`: each state, its target and its weight in a mean over tokens, rows, then examples."""
        assert self.ids is not None
        peers = (~self.is_empty).sum(dim=1).clamp(min=1).repeat_interleave(self.choices)[:, None]
        counted = torch.arange(1, self.ids.shape[-1], device=peers.device) < self.lengths
        weights = counted.float() / ((self.lengths - 1).clamp(min=1) * peers * len(self.is_empty))
        targets = self.ids.gather(-1, self.order)[:, 1:].long()
        before, tokens, targets, weights = (
            x.flatten() for x in (self.index[:, :-1], self.index[:, 1:], targets, weights)
        )
        if self.is_packed or is_eager(weights):
            # Padding is left out, and a token that rows share adds up their weights.
            (real,) = weights.nonzero(as_tuple=True)
            distinct, place = tokens[real].unique(return_inverse=True)
            before, targets = (torch.empty_like(distinct).scatter_(0, place, x[real]) for x in (before, targets))
            weights = weights.new_zeros(len(distinct)).index_add_(0, place, weights[real])
        before, targets, weights = (send(x, self.hidden.device) for x in (before, targets, weights))
        return self.hidden.index_select(0, before), targets, weights


class _Texts(NamedTuple):
    """Texts that follow each other with no padding. Flash attention keeps them apart without a mask."""

    edges: Tensor  # (texts + 1,)
    longest: int

    @classmethod
    def of(cls, lengths: Tensor, device: torch.device) -> "_Texts":
        return cls(send(F.pad(lengths.cumsum(dim=0), (1, 0)).int(), device), int(lengths.max()))

    def arguments(self, device: torch.device) -> dict[str, Any]:
        edges = self.edges.to(device)
        return {
            "cu_seq_lens_q": edges,
            "cu_seq_lens_k": edges,
            "max_length_q": self.longest,
            "max_length_k": self.longest,
        }


class _Group(NamedTuple):
    """What attention takes in one call."""

    spread: Tensor  # (rows, width): the token in each place. Padding repeats a row's last token.
    mask: Tensor | _Texts | None  # (rows, 1, width, width), or none where causality is enough


class Packing:
    """The tokens of a batch, each once. The decoder takes it in place of a mask.

    All of a block but attention works position by position. So the batch becomes one row of the tokens that matter: no
    padding, and the beginning that a choice shares with its example's first choice only once. For attention the tokens
    go back into rows, one for each example, where a mask keeps the choices apart. Flash attention gets each choice's
    whole text instead, one after another. Causality makes both exact.

    Args:
        real: (examples, choices, length), false at padding, which may be anywhere.
        input_ids: The same shape. Without them nothing is shared.
        device: Where the blocks begin. Only `index` stays on the host.
    """

    def __init__(self, config: GPT1Config, real: Tensor, input_ids: Tensor | None, device: torch.device) -> None:
        real, input_ids = _on_host(real, input_ids)
        _, choices, length = real.shape
        order, aligned = _left_align(real), torch.arange(length, device=real.device) < real.sum(dim=-1, keepdim=True)
        shared = torch.zeros_like(aligned)
        if input_ids is not None:
            ids = input_ids.gather(-1, order)
            shared[:, 1:] = ((ids == ids[:, :1]) & aligned & aligned[:, :1]).cumprod(dim=-1)[:, 1:]
        own = aligned & ~shared
        own[:, 0, 0] |= ~own.flatten(1).any(dim=1)  # a blank example keeps one place, which nothing reads

        # (examples, choices, length): the token that stands for each left-aligned place
        index = own.flatten().cumsum(dim=0).view_as(own) - 1
        self.index = torch.where(shared, index[:, :1], index).clamp(min=0)
        example, choice, positions = own.nonzero(as_tuple=True)
        rows = example * choices + choice
        origin = rows * length + order[example, choice, positions]
        self.rows, self.origin, self.positions = (
            send(x, device) for x in (rows, origin, _within_context(config, positions))
        )

        if is_flash_attention_requested(config):
            kept = (aligned | own) & own.any(dim=-1, keepdim=True)
            lengths = kept.sum(dim=-1)
            self.groups = [_Group(self.index[kept][None], _Texts.of(lengths[lengths > 0], device))]
            (pick,) = own[kept].nonzero(as_tuple=True)
        else:
            tokens = torch.stack([choice, positions, shared.sum(dim=-1)[example, choice]]) if choices > 1 else None
            self.groups, offsets = _rows_by_size(own.sum(dim=(1, 2)), tokens, device)
            pick = offsets[example] + torch.arange(len(example), device=real.device)
        # The token in each of the groups' places, and the place of each token.
        self.spread = send(torch.cat([group.spread.flatten() for group in self.groups]), device)
        self.pick = send(pick, device)
        self.is_in_place = is_flash_attention_requested(config) and len(self.spread) == len(pick)  # nothing is shared

    def pack(self, values: Tensor) -> Tensor:
        """(rows, length, ...) to (1, tokens, ...)."""
        return values.flatten(0, 1).index_select(0, self.origin.to(values.device))[None]


Mask = Tensor | Packing | _Texts | None


def _untraced_packing(*args: Any) -> Packing:
    return (torch.compiler.disable(Packing) if torch.compiler.is_compiling() else Packing)(*args)


def _rows_by_size(sizes: Tensor, tokens: Tensor | None, device: torch.device) -> tuple[list[_Group], Tensor]:
    """A row for each example, and how far that moves the example's tokens.

    Args:
        sizes: (examples,), in tokens.
        tokens: (3, tokens): each one's choice, its position, and the length that its choice shares with the first.
    """
    groups, starts = [], sizes.cumsum(dim=0) - sizes
    place, places = torch.empty_like(sizes), 0  # where each example's row starts among all the groups' rows
    for examples, width in _group_by_size(sizes.tolist(), device.type == "cpu"):
        rows = sizes.new_tensor(examples)
        spread = starts[rows, None] + torch.arange(width, device=sizes.device).minimum(sizes[rows, None] - 1)
        mask = None
        if tokens is not None:
            # Of the keys. With .mT, of the queries.
            choice, position, shared = send(tokens[:, spread], device)[:, :, None, None]
            mask = ((choice == choice.mT) | ((choice == 0) & (position < shared.mT))).tril()
        groups.append(_Group(spread, mask))
        place[rows] = places + width * torch.arange(len(rows), device=sizes.device)
        places += spread.numel()
    return groups, place - starts


def _group_by_size(sizes: list[int], on_cpu: bool) -> list[tuple[list[int], int]]:
    """Groups of examples, each with its width. A new group starts when padding has cost as much as a call."""
    groups: list[tuple[list[int], int]] = []
    wasted = 0
    for example in sorted(range(len(sizes)), key=lambda example: -sizes[example]):
        wasted += groups[-1][1] ** 2 - sizes[example] ** 2 if groups else 0
        if not groups or (on_cpu and wasted > _PAIRS_PER_CALL):
            groups.append(([], sizes[example]))
            wasted = 0
        groups[-1][0].append(example)
    return groups


def into_rows(x: Tensor, mask: Mask) -> Tensor:
    """Packed tokens, back in their rows for `attend`. Rows of several widths follow each other in a single one."""
    if not isinstance(mask, Packing) or mask.is_in_place:
        return x
    x = x.index_select(1, mask.spread.to(x.device))
    return x.view(*mask.groups[0].spread.shape, -1) if len(mask.groups) == 1 else x


def attend(
    attention: Callable[..., Any], module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Mask, **kwargs: Any
) -> tuple[Tensor, Tensor | None]:
    """`attention(module, query, key, value, mask)`. What came from `into_rows` is packed again."""

    device, is_flash = query.device, is_flash_attention_requested(module.config)
    if is_flash:  # it would look for documents in them at every block, and take padding for some
        kwargs.pop("position_ids", None)

    def call(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | _Texts | None) -> tuple[Tensor, Tensor | None]:
        if isinstance(mask, _Texts):
            return attention(module, query, key, value, None, **kwargs | mask.arguments(device))
        with attention_kernel(query, kwargs["dropout"]):
            return attention(module, query, key, value, mask, **kwargs)

    def call_on(group: _Group, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        allowed, width = group.mask, group.spread.shape[1]
        if allowed is None and module.config._attn_implementation == "eager":  # the others are causal by themselves
            allowed = query.new_ones((1, 1, width, width), dtype=torch.bool).tril()
        return call(q, k, v, allowed.to(device) if isinstance(allowed, Tensor) else allowed)[0].flatten(0, 1)

    if not isinstance(mask, Packing):
        return call(query, key, value, mask)
    if len(mask.groups) == 1:
        heads = call_on(mask.groups[0], query, key, value)
    else:
        sizes, each = [group.spread.numel() for group in mask.groups], []
        parts = (x.transpose(1, 2).squeeze(0).split(sizes) for x in (query, key, value))  # (places, heads, head_dim)
        for group, *qkv in zip(mask.groups, *parts, strict=True):
            each.append(call_on(group, *(x.unflatten(0, group.spread.shape).transpose(1, 2) for x in qkv)))
        heads = torch.cat(each)
    return (heads if mask.is_in_place else heads.index_select(0, mask.pick.to(device)))[None], None
