"""GPT-1, in the order of Radford et al. (2018), section 3: the decoder, pre-training, then fine-tuning."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Cache, DynamicCache, PreTrainedModel
from transformers import modeling_outputs as outputs
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.utils.generic import can_return_tuple, merge_with_config_defaults
from transformers.utils.output_capturing import capture_outputs

from .checkpoints_gpt1 import CheckpointMixin, FormerHeadName
from .configuration_gpt1 import GPT1Config
from .framing_gpt1 import Frame  # noqa: F401 - as remote code, only the files that are named here are fetched
from .generation_gpt1 import GPT1GenerationMixin, keep_places
from .kernels_gpt1 import Dropout, LMHead, LMHeadMixin, language_model_loss, project
from .layout_gpt1 import (
    CACHE,
    Mask,
    Rows,
    attend,
    cache_arguments,
    embed,
    into_rows,
    mask_and_positions,
    next_tokens,
    replicas_own_hooks,
    send,
)
from .lstm_gpt1 import LSTMBlock


def eager_attention_forward(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scaling: float, **kwargs: Any
) -> tuple[Tensor, Tensor]:
    scores = query @ key.mT * scaling  # (batch, heads, queries, keys)
    if mask is not None:
        scores = scores.where(mask, torch.finfo(scores.dtype).min) if mask.dtype == torch.bool else scores + mask
    weights = module.dropout(scores.softmax(dim=-1, dtype=torch.float32).to(value.dtype))
    return (weights @ value).transpose(1, 2), weights


class GPT1Attention(nn.Module):
    """Masked multi-head self-attention."""

    is_causal = True

    def __init__(self, config: GPT1Config, layer_idx: int) -> None:
        super().__init__()
        self.config, self.layer_idx = config, layer_idx
        self.head_dim = config.hidden_size // config.num_attention_heads
        self.scaling = self.head_dim**-0.5
        self.qkv_proj = nn.Linear(config.hidden_size, 3 * config.hidden_size)
        self.out_proj = nn.Linear(config.hidden_size, config.hidden_size)
        self.dropout = Dropout(config, "attention_dropout")

    def forward(self, x: Tensor, mask: Mask, cache: Cache | None = None, **kwargs: Any) -> tuple[Tensor, Tensor | None]:
        qkv = into_rows(project(self.qkv_proj, x), mask).unflatten(-1, (3, -1, self.head_dim))
        query, key, value = (t.transpose(1, 2) for t in qkv.unbind(2))  # each (batch, heads, length, head_dim)
        if cache is not None:
            key, value = cache.update(key, value, self.layer_idx, kwargs=kwargs)
        attention = ALL_ATTENTION_FUNCTIONS.get_interface(self.config._attn_implementation, eager_attention_forward)
        p = self.dropout.p if self.training else 0.0
        heads, weights = attend(attention, self, query, key, value, mask, scaling=self.scaling, dropout=p, **kwargs)
        return project(self.out_proj, heads.reshape(*x.shape[:2], -1)), weights


class GPT1MLP(nn.Module):
    """The position-wise feed-forward layer."""

    def __init__(self, config: GPT1Config) -> None:
        super().__init__()
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size)

    def forward(self, x: Tensor) -> Tensor:
        return project(self.down_proj, F.gelu(project(self.up_proj, x), approximate="tanh"))


class GPT1Block(GradientCheckpointingLayer):
    """Attention, then the feed-forward layer. Each is added to its input, and the sum is normalized."""

    def __init__(self, config: GPT1Config, layer_idx: int) -> None:
        super().__init__()
        self.config = config
        self.attention = GPT1Attention(config, layer_idx)
        self.attention_norm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)
        self.mlp = GPT1MLP(config)
        self.mlp_norm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)
        self.dropout = Dropout(config, "residual_dropout")

    def forward(self, x: Tensor, mask: Mask, **kwargs: Any) -> Tensor:
        attended, _ = self.attention(x, mask, **kwargs)
        n = self.attention_norm(x + self.dropout(attended))
        return self.mlp_norm(n + self.dropout(self.mlp(n)))


class GPT1PreTrainedModel(CheckpointMixin, LMHeadMixin, PreTrainedModel):
    """The base class. The library's initialization is the paper's: N(0, `initializer_range`), zero biases."""

    config: GPT1Config
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    _no_split_modules = ["GPT1Block", "LSTMBlock"]
    _skip_keys_device_placement = ["cache", "past_key_values"]
    _supports_sdpa = True
    _supports_flash_attn = True
    _supports_attention_backend = True
    _can_compile_fullgraph = True


class GPT1Model(GPT1PreTrainedModel):
    """Token and position embeddings, then the blocks. It returns the last block's output: there is no final norm."""

    _can_record_outputs = {"hidden_states": [GPT1Block, LSTMBlock], "attentions": GPT1Attention}

    def __init__(self, config: GPT1Config) -> None:
        super().__init__(config)
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.embed_positions = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.dropout = Dropout(config, "embedding_dropout")
        block = LSTMBlock if config.lstm_size else GPT1Block
        self.layers = nn.ModuleList(block(config, index) for index in range(config.num_hidden_layers))
        self.gradient_checkpointing = False
        self.post_init()

    @cache_arguments
    @replicas_own_hooks
    @merge_with_config_defaults
    @capture_outputs
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Mask = None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
        inputs_embeds: Tensor | None = None,
        use_cache: bool | None = None,
        **kwargs: Any,
    ) -> outputs.BaseModelOutputWithPast:
        """Padding may be on either side. `position_ids` that restart, with no mask, keep packed documents apart."""
        tokens, shape = embed(self, input_ids, inputs_embeds, kwargs.pop("token_type_ids", None))
        mask, position_ids = mask_and_positions(self.config, tokens, attention_mask, position_ids, cache)
        if use_cache and cache is None:
            cache = DynamicCache(config=self.config)

        h = self.dropout(tokens + self.embed_positions(position_ids).to(tokens.device))
        for block in self.layers:
            h = block(h, mask, position_ids=position_ids, cache=cache, **kwargs)
        return outputs.BaseModelOutputWithPast(h.view(shape), cache)


class GPT1ForCausalLM(GPT1PreTrainedModel, GPT1GenerationMixin):
    """Pre-training, L1: predict each next token through the transposed token embeddings."""

    _tied_weights_keys = {"lm_head.weight": "model.embed_tokens.weight"}

    def __init__(self, config: GPT1Config) -> None:
        super().__init__(config)
        self.model = GPT1Model(config)
        self.lm_head = LMHead(config.hidden_size, config.vocab_size, bias=False)
        self.post_init()

    @cache_arguments
    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int | Tensor = 0,
        skip_logits: bool = False,
        **kwargs: Any,
    ) -> outputs.CausalLMOutputWithPast:
        """With `labels` and `skip_logits=True`, return the loss alone, which is faster and needs far less memory."""
        inputs = {"attention_mask": attention_mask, "position_ids": position_ids, "inputs_embeds": inputs_embeds}
        out = self.model(input_ids, **inputs, cache=cache, use_cache=use_cache, return_dict=True, **kwargs)
        loss = logits = None
        if labels is not None and skip_logits:
            loss = language_model_loss(self.lm_head, *next_tokens(out.last_hidden_state, labels, **kwargs))
        else:
            logits = self.lm_head(keep_places(out.last_hidden_state, logits_to_keep))
            if labels is not None:
                loss = self.loss_function(logits=logits, labels=labels, vocab_size=self.config.vocab_size, **kwargs)
        return outputs.CausalLMOutputWithPast(loss, logits, out.get(CACHE), out.hidden_states, out.attentions)


class GPT1TaskModel(GPT1PreTrainedModel):
    """Fine-tuning: one linear layer on the extract token, trained on L3 = L2 + λ · L1.

    In evaluation mode `loss` is L2 alone. Besides its named arguments, `forward` takes `packing`, which overrides the
    config's, and `auxiliary_loss=True`, with which `loss` is λ · L1 even without labels.
    """

    _tied_weights_keys = {"lm_head.weight": "model.embed_tokens.weight"}
    _can_compile_fullgraph = False  # the number of packed tokens depends on the ids
    accepts_loss_kwargs = False  # the loss is a mean over examples, which Trainer must scale for accumulation

    def __init__(self, config: GPT1Config, num_labels: int) -> None:
        super().__init__(config)
        self.num_labels = num_labels
        self.model = GPT1Model(config)
        self.lm_head = LMHead(config.hidden_size, config.vocab_size, bias=False)
        self.dropout = Dropout(config, "classifier_dropout")
        self.classifier = nn.Linear(config.hidden_size, num_labels)
        self.post_init()

    def _loss(self, task_loss: Tensor | None, rows: Rows) -> Tensor | None:
        if not (self.training and self.config.lm_loss_weight and rows.can_add_auxiliary_loss(task_loss)):
            return task_loss
        auxiliary_loss = self.config.lm_loss_weight * language_model_loss(self.lm_head, *rows.next_tokens())
        return auxiliary_loss if task_loss is None else task_loss + auxiliary_loss.to(task_loss.device)


class GPT1ForSequenceClassification(GPT1TaskModel):
    """Classification, entailment and, with `config.symmetric`, similarity. One label means regression."""

    def __init__(self, config: GPT1Config) -> None:
        super().__init__(config, config.num_labels)

    @cache_arguments
    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
        **kwargs: Any,
    ) -> outputs.SequenceClassifierOutput:
        """`input_ids` is (batch, length)."""
        rows = Rows(self, input_ids, attention_mask, position_ids, cache, inputs_embeds, **kwargs)
        if self.config.symmetric:
            rows.add_other_order()
        extract, out = rows.read()  # (batch, orders, hidden)
        logits = self.classifier(self.dropout(extract.sum(dim=1)))
        loss = None
        if labels is not None:
            loss = self.loss_function(labels.float() if self.num_labels == 1 else labels, logits.float(), self.config)
        loss, states = self._loss(loss, rows), (out.hidden_states, out.attentions)
        if kwargs.get("use_cache"):
            return outputs.SequenceClassifierOutputWithPast(loss, logits, out.get(CACHE), *states)
        return outputs.SequenceClassifierOutput(loss, logits, *states)


class GPT1ForMultipleChoice(FormerHeadName, GPT1TaskModel):
    """Scores each choice's row, with a softmax over the choices. A row with no tokens is a missing choice."""

    def __init__(self, config: GPT1Config) -> None:
        super().__init__(config, num_labels=1)

    @cache_arguments
    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
        num_choices: int | None = None,
        **kwargs: Any,
    ) -> outputs.MultipleChoiceModelOutput:
        """`input_ids` is (batch, choices, length) or, with `num_choices`, (batch * choices, length)."""
        rows = Rows(self, input_ids, attention_mask, position_ids, cache, inputs_embeds, num_choices, **kwargs)
        extract, out = rows.read()  # (batch, choices, hidden)
        kept = self.dropout(torch.ones_like(extract[:, :1]))  # one mask for all the choices, so that it favours none
        logits = self.classifier(extract * kept.to(extract.device)).squeeze(-1)
        logits = logits.masked_fill(send(rows.is_empty, logits.device), torch.finfo(logits.dtype).min)
        loss = None if labels is None else F.cross_entropy(logits.float(), labels.to(logits.device))
        return outputs.MultipleChoiceModelOutput(self._loss(loss, rows), logits, out.hidden_states, out.attentions)


class GPT1ForTokenClassification(GPT1PreTrainedModel):
    """Not in the paper: a label for each token, which sees only the text up to itself. It has no auxiliary loss."""

    def __init__(self, config: GPT1Config) -> None:
        super().__init__(config)
        self.num_labels = config.num_labels
        self.model = GPT1Model(config)
        self.dropout = Dropout(config, "classifier_dropout")
        self.classifier = nn.Linear(config.hidden_size, config.num_labels)
        self.post_init()

    @cache_arguments
    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
        **kwargs: Any,
    ) -> outputs.TokenClassifierOutput:
        out = self.model(input_ids, attention_mask, position_ids, cache, inputs_embeds, return_dict=True, **kwargs)
        logits = self.classifier(self.dropout(out.last_hidden_state))
        loss = None if labels is None else self.loss_function(logits, labels.contiguous(), self.config, **kwargs)
        return outputs.TokenClassifierOutput(loss, logits, out.hidden_states, out.attentions)


class GPT1ForQuestionAnswering(GPT1PreTrainedModel):
    """Not in the paper: scores each token as an answer's first and last. It has no auxiliary loss."""

    accepts_loss_kwargs = False

    def __init__(self, config: GPT1Config) -> None:
        super().__init__(config)
        self.model = GPT1Model(config)
        self.qa_outputs = nn.Linear(config.hidden_size, 2)
        self.post_init()

    @cache_arguments
    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        start_positions: Tensor | None = None,
        end_positions: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
        **kwargs: Any,
    ) -> outputs.QuestionAnsweringModelOutput:
        out = self.model(input_ids, attention_mask, position_ids, cache, inputs_embeds, return_dict=True, **kwargs)
        start, end = self.qa_outputs(out.last_hidden_state).movedim(-1, 0).contiguous()
        answers = (x if x is None else x.to(start.device) for x in (start_positions, end_positions))
        loss = self.loss_function(start, end, *answers)  # none without the positions
        return outputs.QuestionAnsweringModelOutput(loss, start, end, out.hidden_states, out.attentions)
