"""Takes a task head's input through the decoder: frames, embeds and packs it, then reads `<extract>`."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import Cache
from transformers.modeling_outputs import BaseModelOutputWithPast
from transformers.utils import logging

from .devices_gpt1 import host_device, is_eager, send, to_host
from .framing_gpt1 import Frame, expects_frame, find_real_tokens, other_order
from .inputs_gpt1 import embed, token_shape
from .packing_gpt1 import Packing, left_align

logger = logging.get_logger(__name__)

_OUTPUT_FLAGS = ("output_hidden_states", "output_attentions")
# These PEFT methods hand the blocks a value for each row.
_ADAPTERS_BY_ROW = ("POLY", "XLORA", "SHADOW")


class TaskBatch:
    """The input of one forward pass of a sequence or multiple-choice head, as (rows, length).

    An example is one row, or several that follow each other: its choices, or the two orders of a pair.

    Args:
        rows_per_example: None if the input is (examples, choices, length).
        packing, auxiliary_loss: See `GPT1TaskModel`.
        decoder_kwargs: The rest of the head's arguments, which go to the decoder.

    Attributes:
        ids: (rows, length), on the host, or None if the head got embeddings.
        real: (rows, length), on the host, false at padding.
        mask: The decoder's attention mask, which also covers the cache.
        embeddings: (rows, length, hidden).
    """

    def __init__(
        self,
        head: Any,
        input_ids: Tensor | None,
        attention_mask: Tensor | None,
        position_ids: Tensor | None,
        cache: Cache | None,
        inputs_embeds: Tensor | None,
        rows_per_example: int | None = 1,
        token_type_ids: Tensor | None = None,
        packing: bool | None = None,
        auxiliary_loss: bool = False,
        **decoder_kwargs: Any,
    ) -> None:
        self.head = head
        self.decoder = head.model
        self.config = head.config
        self.cache = cache
        self.packing = packing
        self.wants_auxiliary_loss = auxiliary_loss
        self.decoder_kwargs = decoder_kwargs
        self.has_token_types = token_type_ids is not None and self.config.token_types
        self.has_both_orders = False

        if input_ids is not None and input_ids.shape[-1] == 0:
            input_ids, attention_mask = _pad_blank_texts(input_ids, attention_mask)
        shape = token_shape(input_ids, inputs_embeds)
        _check_shape(shape, rows_per_example)

        # Make each choice a row.
        self.rows_per_example = rows_per_example or shape[1]
        if not rows_per_example:
            if input_ids is not None:
                input_ids = input_ids.flatten(0, 1)
            if attention_mask is not None:
                attention_mask = attention_mask.flatten(0, 1)
            if position_ids is not None:
                position_ids = position_ids.expand(shape).flatten(0, 1)
            if cache is not None:
                cache.batch_repeat_interleave(self.rows_per_example)
        self.positions = position_ids
        self._fetch_ids_and_mask(input_ids, attention_mask, inputs_embeds)

        self.is_widened = self._add_task_tokens()
        if self.is_widened and input_ids is not None:
            input_ids = send(self.ids, input_ids.device)
            if token_type_ids is not None:
                token_type_ids = _repeat_end_columns(token_type_ids.reshape(-1, shape[-1]))

        # This comes before any packing, so that NEFTune and other hooks on the embeddings always see rows.
        self.embeddings, _ = embed(self.decoder, input_ids, inputs_embeds, token_type_ids)

    def _fetch_ids_and_mask(
        self,
        input_ids: Tensor | None,
        mask: Tensor | None,
        inputs_embeds: Tensor | None,
    ) -> None:
        """Set `ids`, `real` and `mask`."""
        *row_shape, length = token_shape(input_ids, inputs_embeds)
        padding_mask = mask if mask is not None and mask.ndim == 2 else None
        self.ids, padding_mask = to_host(input_ids, padding_mask)

        if padding_mask is not None:
            mask = padding_mask
            self.real = padding_mask[:, -length:].bool()
        elif self.ids is not None:
            self.real = find_real_tokens(self.config, self.ids)
        elif inputs_embeds is not None:
            device = host_device(inputs_embeds)
            self.real = torch.ones(math.prod(row_shape), length, dtype=torch.bool, device=device)

        if mask is None:
            cached_length = 0 if self.cache is None else self.cache.get_seq_length()
            mask = F.pad(self.real, (cached_length, 0), value=True)
        self.mask = mask

    def _add_task_tokens(self) -> bool:
        """Frame the rows that lack a task token, and return whether the rows have become wider."""
        config = self.config
        if self.ids is None or not expects_frame(config):
            return False

        # Among several choices, a row with no tokens is a missing choice, and stays empty.
        frame = Frame.find(config, self.ids, self.real, frame_empty_rows=self.rows_per_example == 1)
        if is_eager(self.ids) and not frame.is_needed():
            return False

        has_fixed_width = self._uses_cache or self.mask.ndim != 2
        if has_fixed_width or not config.add_task_tokens:
            if is_eager(self.ids):
                logger.warning_once(
                    "A text lacks <start> or <extract>, and the head cannot add them here. "
                    "Load the tokenizer with task_tokens=True."
                )
            return False

        self.ids = frame.widen_ids(config, self.ids)
        self.real = frame.widen_mask(self.real, config.max_position_embeddings)
        self.mask = self.real
        if self.positions is not None:
            self.positions = frame.widen_positions(self.positions, self.real)
        return True

    @property
    def _uses_cache(self) -> bool:
        return self.cache is not None or bool(self.decoder_kwargs.get("use_cache"))

    @property
    def is_empty(self) -> Tensor:
        """Mark the rows that have no tokens, as (examples, rows_per_example)."""
        return ~self.real.any(dim=-1).view(-1, self.rows_per_example)

    # The similarity transformation

    def add_other_order(self) -> None:
        """Follow each row `<start> a <delim> b <extract>` with the row `<start> b <delim> a <extract>`."""
        position = self.real.long().cumsum(dim=-1) - 1
        is_delimiter = self._find_token(self.config.sep_token_id)
        self._check_pairs(is_delimiter)
        delimiter = _last_marked(position, is_delimiter)
        start: Tensor | int = 0
        if self.ids is None:  # Embeddings may begin with a learnt prompt, which stays in front.
            is_start = self._find_token(self.config.bos_token_id)
            start = _last_marked(position, is_start)
        columns = other_order(self.real, position, start=start, delimiter=delimiter)

        embedding_columns = send(columns, self.embeddings.device)[..., None]
        self.embeddings = _interleave_reordered(self.embeddings, embedding_columns)
        if self.ids is not None:
            self.ids = _interleave_reordered(self.ids, columns)
        if self.positions is not None:
            self.positions = self.positions.expand_as(position).repeat_interleave(2, dim=0)
        self.real = self.real.repeat_interleave(2, dim=0)
        self.mask = self.mask.repeat_interleave(2, dim=0)
        if self.cache is not None:
            self.cache.batch_repeat_interleave(2)
        self.rows_per_example = 2
        self.has_both_orders = True

    def _find_token(self, token: int) -> Tensor:
        """Mark where a token stands, by its id or else by its embedding."""
        if self.ids is not None:
            return (self.ids == token) & self.real
        embedding = self.decoder.get_input_embeddings().weight[token]
        found = (self.embeddings == embedding).all(dim=-1)
        return found.to(self.real.device) & self.real

    def _check_pairs(self, is_delimiter: Tensor) -> None:
        count = is_delimiter.sum(dim=-1)
        if not is_eager(count):
            return
        # Among embeddings, a learnt prompt may hold further copies of the delimiter's.
        is_wrong = count < 1 if self.ids is None else count != 1
        if is_wrong.any():
            raise ValueError(
                "A symmetric model reads pairs: each row needs one <delim>, as tokenizer(a, b) gives it.",
            )

    # The decoder

    def run_decoder(self) -> tuple[Tensor, BaseModelOutputWithPast]:
        """Return each row's last state, (examples, rows_per_example, hidden), and the decoder's output."""
        self.order = left_align(self.real)  # (rows, length): each row's columns, with the padding last
        self.lengths = self.real.sum(dim=-1, keepdim=True)  # (rows, 1)
        self.is_packed = self._wants_packing() and not self._needs_rows()

        kwargs = dict(self.decoder_kwargs, return_dict=True)
        kwargs["use_cache"] = bool(kwargs.get("use_cache"))
        run = self._run_packed if self.is_packed else self._run_in_rows
        # `state_index` is (rows, length): for each position of each text, its state's index in `states`.
        output, self.state_index = run(kwargs)
        self.states = output.last_hidden_state.flatten(0, 1)
        self._restore_callers_layout(output)
        return self._last_states(), output

    def _last_states(self) -> Tensor:
        """Pick the state of each row's last token, which is `<extract>`. A missing choice gets zeros."""
        device = self.states.device
        last_position = (self.lengths - 1).clamp(min=0)
        last_index = self.state_index.gather(-1, last_position).view(-1, self.rows_per_example)
        last_states = self.states[send(last_index, device)]
        return last_states.masked_fill(send(self.is_empty[..., None], device), 0)

    def _wants_packing(self) -> bool:
        if self.packing is not None:
            return self.packing
        if self.config.packing is not None:
            return self.config.packing
        return self.head.training

    def _needs_rows(self) -> bool:
        """Return whether anything rules out packing."""
        kwargs = self.decoder_kwargs
        config = self.config
        adapters = getattr(self.head, "peft_config", {}).values()

        returns_rows = any(kwargs.get(name) or getattr(config, name) for name in _OUTPUT_FLAGS)
        has_row_argument = any(isinstance(value, Tensor) and value.ndim for value in kwargs.values())
        has_row_adapter = any(adapter.peft_type in _ADAPTERS_BY_ROW for adapter in adapters)
        has_own_layout = self.positions is not None or self.mask.ndim != 2
        is_causal = kwargs.get("is_causal", getattr(config, "is_causal", True))
        if returns_rows or has_row_argument or has_row_adapter:
            return True
        if self._uses_cache or has_own_layout or not is_causal:
            return True

        # Packing reads the mask's values. torch.compile can break its graph for that, but a tracer cannot.
        can_read_mask = is_eager(self.real) or torch.compiler.is_compiling()
        return torch.compiler.is_exporting() or not can_read_mask

    def _run_in_rows(self, kwargs: dict[str, Any]) -> tuple[BaseModelOutputWithPast, Tensor]:
        output = self.decoder(
            inputs_embeds=self.embeddings,
            attention_mask=self.mask,
            position_ids=self.positions,
            cache=self.cache,
            **kwargs,
        )
        rows, length = self.order.shape
        row_start = length * torch.arange(rows, device=self.order.device)
        return output, self.order + row_start[:, None]

    def _run_packed(self, kwargs: dict[str, Any]) -> tuple[BaseModelOutputWithPast, Tensor]:
        # The two orders of a pair have no prefix worth sharing, so each counts as an example of its own.
        num_choices = 1 if self.has_both_orders else self.rows_per_example
        shape = (-1, num_choices, self.real.shape[-1])
        ids = None
        if self.ids is not None and not self.has_token_types:  # Equal ids may differ in their types.
            ids = self.ids.reshape(shape)

        make_packing = torch.compiler.disable(Packing) if torch.compiler.is_compiling() else Packing
        packing = make_packing(self.config, self.real.reshape(shape), ids, self.embeddings.device)
        output = self.decoder(attention_mask=packing, inputs_embeds=packing.pack(self.embeddings), **kwargs)
        return output, packing.index.flatten(0, 1).to(self.real.device)

    def _restore_callers_layout(self, output: BaseModelOutputWithPast) -> None:
        """Line the returned hidden states and attention weights up with the caller's tokens."""
        if self.is_widened:
            _change_each(output, "hidden_states", lambda x: x[:, 1:-1])
            _change_each(output, "attentions", lambda x: x[..., 1:-1, 1:-1])
        if self.has_both_orders:
            _change_each(output, "hidden_states", _given_rows_first)
            _change_each(output, "attentions", _given_rows_first)

    # The auxiliary loss

    def can_add_auxiliary_loss(self, task_loss: Tensor | None) -> bool:
        """Return whether this batch can have the auxiliary loss. If it is trained on without it, warn."""
        if self.ids is None:
            cause = "it needs input_ids, and the head got embeddings, as in prompt tuning."
        elif task_loss is None and not self.wants_auxiliary_loss:
            cause = (
                "the head got no labels, as under Trainer's label_smoothing_factor or compute_loss_func. "
                "modeling_gpt1.training.GPT1Trainer keeps it with both."
            )
        else:
            return True
        if torch.is_grad_enabled() and not torch.compiler.is_compiling():
            logger.warning_once(
                f"Training without the auxiliary loss: {cause} If you mean to, set lm_loss_weight=0.",
            )
        return False

    def next_tokens(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return each state from `run_decoder`, the token that it predicts, and its weight in the loss."""
        # Every token but a row's first is a target, and the state before it predicts it.
        weights = self._target_weights().flatten()
        targets = self.ids.gather(-1, self.order)[:, 1:].long().flatten()
        predictor_index = self.state_index[:, :-1].flatten()
        if self.is_packed or is_eager(weights):
            target_index = self.state_index[:, 1:].flatten()
            predictor_index, targets, weights = _merge_shared_targets(
                predictor_index,
                target_index,
                targets,
                weights,
            )

        device = self.states.device
        states = self.states.index_select(0, send(predictor_index, device))
        return states, send(targets, device), send(weights, device)

    def _target_weights(self) -> Tensor:
        """Return (rows, length - 1) weights for a mean over a row's tokens, an example's rows and the examples."""
        is_empty = self.is_empty
        num_examples = len(is_empty)
        rows_in_example = (~is_empty).sum(dim=1).clamp(min=1)
        rows_in_example = rows_in_example.repeat_interleave(self.rows_per_example)[:, None]
        targets_in_row = (self.lengths - 1).clamp(min=1)
        is_target = torch.arange(1, self.ids.shape[-1], device=is_empty.device) < self.lengths
        return is_target.float() / (targets_in_row * rows_in_example * num_examples)


def _pad_blank_texts(input_ids: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Give a batch that has no tokens at all one column of padding."""
    input_ids = F.pad(input_ids.long(), (0, 1))
    if mask is None:
        return input_ids, torch.zeros_like(input_ids)
    return input_ids, F.pad(mask, (0, 1))


def _check_shape(shape: torch.Size, rows_per_example: int | None) -> None:
    if not rows_per_example and len(shape) == 3:
        return
    if rows_per_example and len(shape) == 2 and shape[0] % rows_per_example == 0:
        return
    if rows_per_example == 1:
        raise ValueError(f"This head takes (batch, length), not {tuple(shape)}.")
    raise ValueError(
        f"This head takes (batch, choices, length), or its rows and num_choices, not {tuple(shape)}.",
    )


def _repeat_end_columns(x: Tensor) -> Tensor:
    return torch.cat([x[:, :1], x, x[:, -1:]], dim=-1)


def _last_marked(position: Tensor, mask: Tensor) -> Tensor:
    """Return the position of each row's last marked token as (rows, 1), or 0 if none is marked."""
    return (position * mask).amax(dim=-1, keepdim=True)


def _interleave_reordered(x: Tensor, columns: Tensor) -> Tensor:
    """Follow each row of `x` with a copy that takes its entries from `columns`."""
    reordered = x.gather(1, columns.expand_as(x))
    return torch.stack([x, reordered], dim=1).flatten(0, 1)


def _given_rows_first(x: Tensor) -> Tensor:
    return torch.cat([x[::2], x[1::2]])


def _change_each(output: BaseModelOutputWithPast, name: str, change: Callable[[Tensor], Tensor]) -> None:
    """Change each layer's tensor in one field of the decoder's output, if it has that field."""
    if output.get(name):
        output[name] = tuple(None if x is None else change(x) for x in output[name])


def _merge_shared_targets(
    predictor_index: Tensor, target_index: Tensor, targets: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Drop the padding, and predict a token that rows share once, with the sum of their weights."""
    (counted,) = weights.nonzero(as_tuple=True)
    distinct, merged_index = target_index[counted].unique(return_inverse=True)
    predictor_index = torch.empty_like(distinct).scatter_(0, merged_index, predictor_index[counted])
    targets = torch.empty_like(distinct).scatter_(0, merged_index, targets[counted])
    weights = weights.new_zeros(len(distinct)).index_add_(0, merged_index, weights[counted])
    return predictor_index, targets, weights
