"""The task heads of sections 3.2 and 3.3: one linear layer on the extract token, trained on L3 = L2 + λ · L1."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.modeling_outputs import MultipleChoiceModelOutput, SequenceClassifierOutput
from transformers.utils import can_return_tuple, logging

from .backbone import GPT1Model
from .config import GPT1Config
from .lm_head import LMHead, language_model_loss
from .packing import Packing, left_align
from .pretrained import GPT1PreTrainedModel

logger = logging.get_logger(__name__)


class _Reading(NamedTuple):
    extract: Tensor  # (examples, choices, hidden)
    auxiliary_loss: Tensor | float  # λ · L1
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: tuple[Tensor, ...] | None = None


class _TaskModel(GPT1PreTrainedModel):
    _tied_weights_keys = {"lm_head.weight": "model.embed_tokens.weight"}
    _can_compile_fullgraph = False  # the number of packed tokens depends on the ids
    accepts_loss_kwargs = False  # the loss is a mean over examples, which Trainer must scale for accumulation

    def __init__(self, config: GPT1Config) -> None:
        super().__init__(config)
        self.model = GPT1Model(config)
        self.lm_head = LMHead(config.hidden_size, config.vocab_size, bias=False)

    def _real_tokens(self, ids: Tensor | None, mask: Tensor | None, embeds: Tensor | None) -> Tensor:
        if ids is not None and embeds is None:
            return (torch.as_tensor(ids != self.config.pad_token_id) if mask is None else mask).bool()
        if embeds is not None and ids is None:
            return (torch.ones_like(embeds[..., 0]) if mask is None else mask).bool()
        raise ValueError("Pass exactly one of input_ids and inputs_embeds.")

    def _read(self, ids: Tensor | None, real: Tensor, embeds: Tensor | None, labels: Any, **kwargs: Any) -> _Reading:
        """Run the backbone on (examples, choices, length)."""
        if torch.compiler.is_exporting():  # an exported graph's shapes may not depend on its inputs' values
            rows = real.flatten(0, 1)
            h = self.model(ids.flatten(0, 1), rows, use_cache=False).last_hidden_state  # type: ignore[union-attr]
            last = (rows.cumsum(dim=-1) == rows.sum(dim=-1, keepdim=True)) & rows
            return _Reading((h * last[..., None]).sum(dim=1).unflatten(0, real.shape[:2]), 0.0)

        packing = torch.compiler.disable(Packing)(real, ids) if torch.compiler.is_compiling() else Packing(real, ids)
        ids, embeds = (None if x is None else packing.pack(x) for x in (ids, embeds))
        kwargs |= {"position_ids": packing.positions[None], "use_cache": False, "packing": packing}
        outputs = self.model(ids, inputs_embeds=embeds, return_dict=True, **kwargs)
        h, last = outputs.last_hidden_state.squeeze(0), packing.last_tokens()

        auxiliary_loss: Tensor | float = 0.0
        if ids is not None:
            if ((ids[0, last] != self.config.eos_token_id) & (packing.lengths > 0)).any():
                logger.warning_once(
                    "A text does not end in <extract>, so the head reads its last word. "
                    "Load the tokenizer with task_tokens=True."
                )
            if self.training and labels is not None and self.config.lm_loss_weight:
                tokens, previous, weights = packing.predictions()
                loss = language_model_loss(self.lm_head, h.index_select(0, previous), ids[0, tokens], weights)
                auxiliary_loss = self.config.lm_loss_weight * loss
        return _Reading(
            h[last],
            auxiliary_loss,
            outputs.hidden_states
            and tuple(x if x is None else packing.unpack(x).flatten(0, 1) for x in outputs.hidden_states),
            outputs.attentions and tuple(packing.unpack_attention(x).flatten(0, 1) for x in outputs.attentions),
        )


class GPT1ForSequenceClassification(_TaskModel):
    """Classification, entailment and, with `config.symmetric`, similarity. One label means regression."""

    def __init__(self, config: GPT1Config) -> None:
        super().__init__(config)
        self.classifier = nn.Linear(config.hidden_size, config.num_labels)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **kwargs: Any,
    ) -> SequenceClassifierOutput:
        """`input_ids` is (batch, length). In training mode `loss` includes the auxiliary loss, if there are ids."""
        real = self._real_tokens(input_ids, attention_mask, inputs_embeds)
        if self.config.symmetric:
            input_ids, real = self._both_orders(input_ids, real)
        ids, embeds = (None if x is None else x.unsqueeze(1) for x in (input_ids, inputs_embeds))
        reading = self._read(ids, real[:, None], embeds, labels, **kwargs)

        extract = reading.extract.unflatten(0, (2 if self.config.symmetric else 1, -1)).sum(dim=0).squeeze(1)
        logits = self.classifier(F.dropout(extract, self.config.classifier_dropout, self.training))
        loss = None
        if labels is not None:
            labels = labels.float() if self.config.num_labels == 1 else labels
            loss = self.loss_function(labels, logits.float(), self.config) + reading.auxiliary_loss
        return SequenceClassifierOutput(loss, logits, reading.hidden_states, reading.attentions)

    def _both_orders(self, ids: Tensor | None, real: Tensor) -> tuple[Tensor, Tensor]:
        """Follow the rows `<start> a <delim> b <extract>` with the rows `<start> b <delim> a <extract>`."""
        if ids is None:
            raise ValueError("A symmetric model needs input_ids, to find the delimiter.")
        order = left_align(real)
        aligned, aligned_real = ids.gather(-1, order), real.gather(-1, order)
        is_delimiter = (aligned == self.config.sep_token_id) & aligned_real
        if not torch.compiler.is_exporting() and (is_delimiter.sum(dim=-1) != 1).any():
            raise ValueError("A symmetric model reads pairs: each row needs one <delim>, as tokenizer(a, b) gives it.")
        i = torch.arange(ids.shape[-1], device=ids.device)
        delimiter, extract = is_delimiter.long().argmax(dim=-1, keepdim=True), real.sum(dim=-1, keepdim=True) - 1
        moved = extract - delimiter  # the delimiter's new place
        source = torch.where(i < moved, i + delimiter, torch.where(i == moved, delimiter, i - moved))
        swapped = aligned.gather(-1, torch.where((i == 0) | (i >= extract), i, source))
        return torch.cat([ids, swapped]), torch.cat([real, aligned_real])


class GPT1ForMultipleChoice(_TaskModel):
    """Scores each choice's row, with a softmax over the choices. A row with no tokens is a missing choice."""

    def __init__(self, config: GPT1Config) -> None:
        super().__init__(config)
        self.choice_classifier = nn.Linear(config.hidden_size, 1)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **kwargs: Any,
    ) -> MultipleChoiceModelOutput:
        """`input_ids` is (batch, choices, length). In training mode `loss` includes the auxiliary loss, likewise."""
        real = self._real_tokens(input_ids, attention_mask, inputs_embeds)
        if real.ndim != 3:
            raise ValueError(f"Multiple choice takes (batch, choices, length), not {tuple(real.shape)}.")
        reading = self._read(input_ids, real, inputs_embeds, labels, **kwargs)

        # One dropout mask for all of a question's choices, so that it favours none.
        kept = F.dropout(torch.ones_like(reading.extract[:, :1]), self.config.classifier_dropout, self.training)
        logits = self.choice_classifier(reading.extract * kept).squeeze(-1)
        logits = logits.masked_fill(~real.any(dim=-1), torch.finfo(logits.dtype).min)
        loss = None if labels is None else F.cross_entropy(logits.float(), labels) + reading.auxiliary_loss
        return MultipleChoiceModelOutput(loss, logits, reading.hidden_states, reading.attentions)
