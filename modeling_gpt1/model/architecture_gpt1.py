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

# As remote code, only the files that are imported here are fetched. So two unused names are listed.
from .configuration_gpt1 import GPT1Config
from .devices_gpt1 import send
from .framing_gpt1 import Frame  # noqa: F401
from .generation_gpt1 import GPT1GenerationMixin, states_to_keep
from .inputs_gpt1 import CACHE, cache_arguments, embed, mask_and_positions
from .kernels_gpt1 import Dropout, project
from .loading_gpt1 import LoadingMixin
from .loss_gpt1 import LMHead, LMHeadMixin, language_model_loss, next_tokens
from .lstm_gpt1 import LSTMBlock
from .migration_gpt1 import MultipleChoiceMigration
from .no_answer_gpt1 import NoAnswer
from .packing_gpt1 import Mask, attend, into_rows
from .patches_gpt1 import register_peft_defaults, replicas_own_hooks
from .plan_gpt1 import PlannedBatch, task_batch
from .precision_gpt1 import casts_weights_together, residual_stream
from .saving_gpt1 import SavingMixin
from .task_batch_gpt1 import TaskBatch
from .text_rules_gpt1 import END_OF_WORD  # noqa: F401


def eager_attention_forward(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scaling: float,
    **kwargs: Any,
) -> tuple[Tensor, Tensor]:
    scores = query @ key.mT * scaling  # (batch, heads, queries, keys)
    if mask is not None and mask.dtype == torch.bool:
        scores = scores.where(mask, torch.finfo(scores.dtype).min)
    elif mask is not None:
        scores = scores + mask
    weights = module.dropout(scores.softmax(dim=-1, dtype=torch.float32).to(value.dtype))
    return (weights @ value).transpose(1, 2), weights


class GPT1Attention(nn.Module):
    """Masked multi-head self-attention."""

    is_causal = True

    def __init__(self, config: GPT1Config, layer_idx: int) -> None:
        super().__init__()
        self.config = config
        self.layer_idx = layer_idx
        self.head_dim = config.hidden_size // config.num_attention_heads
        self.scaling = self.head_dim**-0.5
        self.qkv_proj = nn.Linear(config.hidden_size, 3 * config.hidden_size)
        self.out_proj = nn.Linear(config.hidden_size, config.hidden_size)
        self.dropout = Dropout(config, "attention_dropout")

    def forward(
        self,
        x: Tensor,
        mask: Mask,
        cache: Cache | None = None,
        **kwargs: Any,
    ) -> tuple[Tensor, Tensor | None]:
        qkv = into_rows(project(self.qkv_proj, x), mask)
        qkv = qkv.unflatten(-1, (3, -1, self.head_dim))  # (batch, length, 3, heads, head_dim)
        query, key, value = (t.transpose(1, 2) for t in qkv.unbind(2))  # (batch, heads, length, head_dim)
        if cache is not None:
            key, value = cache.update(key, value, self.layer_idx, kwargs=kwargs)

        implementation = self.config._attn_implementation
        attention = ALL_ATTENTION_FUNCTIONS.get_interface(implementation, eager_attention_forward)
        dropout = self.dropout.p if self.training else 0.0
        heads, weights = attend(
            attention, self, query, key, value, mask, scaling=self.scaling, dropout=dropout, **kwargs
        )
        return project(self.out_proj, heads.reshape(*x.shape[:2], -1)), weights


class GPT1MLP(nn.Module):
    """The position-wise feed-forward layer."""

    def __init__(self, config: GPT1Config) -> None:
        super().__init__()
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size)

    def forward(self, x: Tensor) -> Tensor:
        inner = F.gelu(project(self.up_proj, x), approximate="tanh")
        return project(self.down_proj, inner)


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

    @casts_weights_together
    def forward(self, x: Tensor, mask: Mask, **kwargs: Any) -> Tensor:
        attended, _ = self.attention(x, mask, **kwargs)
        n = residual_stream(self.attention_norm(x + self.dropout(attended)))
        return residual_stream(self.mlp_norm(n + self.dropout(self.mlp(n))))


class GPT1PreTrainedModel(LoadingMixin, SavingMixin, LMHeadMixin, PreTrainedModel):
    """The base class. transformers' initialization is the paper's: N(0, 0.02) and zero biases."""

    config: GPT1Config
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    _no_split_modules = ["GPT1Block", "LSTMBlock"]
    _skip_keys_device_placement = ["cache", "past_key_values"]
    _supports_sdpa = True
    _supports_flash_attn = True
    _supports_attention_backend = True
    _can_compile_fullgraph = True

    def post_init(self) -> None:
        register_peft_defaults()
        super().post_init()


class GPT1Model(GPT1PreTrainedModel):
    """The decoder: token and position embeddings, then the blocks. There is no final norm."""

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
        """Return the last block's output for each token.

        Padding may be on either side. `position_ids` that restart, with no mask, keep packed documents
        apart.
        """
        token_type_ids = kwargs.pop("token_type_ids", None)
        tokens, output_shape = embed(self, input_ids, inputs_embeds, token_type_ids)
        mask, position_ids = mask_and_positions(self.config, tokens, attention_mask, position_ids, cache)
        if use_cache and cache is None:
            cache = DynamicCache(config=self.config)

        h = self.dropout(tokens + self.embed_positions(position_ids).to(tokens.device))
        for block in self.layers:
            h = block(h, mask, position_ids=position_ids, cache=cache, **kwargs)
        return outputs.BaseModelOutputWithPast(h.view(output_shape), cache)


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
        """Return the next-token logits and, with `labels`, the loss.

        With `skip_logits=True` as well, return the loss alone, which is faster and needs far less memory.
        """
        out = self.model(
            input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            inputs_embeds=inputs_embeds,
            cache=cache,
            use_cache=use_cache,
            return_dict=True,
            **kwargs,
        )
        loss = None
        logits = None
        if labels is not None and skip_logits:
            states, targets, weights = next_tokens(out.last_hidden_state, labels, **kwargs)
            loss = language_model_loss(self.lm_head, states, targets, weights)
        else:
            logits = self.lm_head(states_to_keep(out.last_hidden_state, logits_to_keep))
            if labels is not None:
                vocab_size = self.config.vocab_size
                loss = self.loss_function(logits=logits, labels=labels, vocab_size=vocab_size, **kwargs)
        cache = out.get(CACHE)
        return outputs.CausalLMOutputWithPast(loss, logits, cache, out.hidden_states, out.attentions)


class GPT1TaskModel(GPT1PreTrainedModel):
    """Fine-tuning: one linear layer on the extract token, trained on L3 = L2 + λ · L1.

    In evaluation mode `loss` is L2 alone. Besides its named arguments, `forward` takes `packing`, which
    overrides the config's, and `auxiliary_loss=True`, with which `loss` is λ · L1 even without labels.
    On a GPU, `GPT1Trainer` passes a `plan` in place of the ids.
    """

    _tied_weights_keys = {"lm_head.weight": "model.embed_tokens.weight"}
    _can_compile_fullgraph = False  # The number of packed tokens depends on the ids.
    # The loss is a mean over examples, which Trainer must scale for gradient accumulation.
    accepts_loss_kwargs = False

    def __init__(self, config: GPT1Config, num_labels: int) -> None:
        super().__init__(config)
        self.num_labels = num_labels
        self.model = GPT1Model(config)
        self.lm_head = LMHead(config.hidden_size, config.vocab_size, bias=False)
        self.dropout = Dropout(config, "classifier_dropout")
        self.classifier = nn.Linear(config.hidden_size, num_labels)
        self.post_init()

    def _add_auxiliary_loss(self, task_loss: Tensor | None, batch: TaskBatch | PlannedBatch) -> Tensor | None:
        if not (self.training and self.config.lm_loss_weight and batch.can_add_auxiliary_loss(task_loss)):
            return task_loss
        states, targets, weights = batch.next_tokens()
        lm_loss = language_model_loss(self.lm_head, states, targets, weights)
        auxiliary_loss = self.config.lm_loss_weight * lm_loss
        if task_loss is None:
            return auxiliary_loss
        return task_loss + auxiliary_loss.to(task_loss.device)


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
        """Classify each row of `input_ids`, which is (batch, length)."""
        batch = task_batch(self, input_ids, attention_mask, position_ids, cache, inputs_embeds, **kwargs)
        if self.config.symmetric:
            batch.add_other_order()
        extract, out = batch.run_decoder()  # (batch, orders, hidden)
        logits = self.classifier(self.dropout(extract.sum(dim=1)))

        loss = None
        if labels is not None:
            if self.num_labels == 1:
                labels = labels.float()
            loss = self.loss_function(labels, logits.float(), self.config)
        loss = self._add_auxiliary_loss(loss, batch)

        if kwargs.get("use_cache"):
            cache = out.get(CACHE)
            output_class = outputs.SequenceClassifierOutputWithPast
            return output_class(loss, logits, cache, out.hidden_states, out.attentions)
        return outputs.SequenceClassifierOutput(loss, logits, out.hidden_states, out.attentions)


class GPT1ForMultipleChoice(MultipleChoiceMigration, GPT1TaskModel):
    """Scores each choice, with a softmax over the choices. A row with no tokens is a missing choice."""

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
        """Score each choice.

        `input_ids` is (batch, choices, length) or, with `num_choices`, (batch * choices, length).
        """
        batch = task_batch(
            self,
            input_ids,
            attention_mask,
            position_ids,
            cache,
            inputs_embeds,
            rows_per_example=num_choices,
            **kwargs,
        )
        extract, out = batch.run_decoder()  # (batch, choices, hidden)

        # An example's choices share one dropout mask, so that it favours none of them.
        dropout_mask = self.dropout(torch.ones_like(extract[:, :1]))
        logits = self.classifier(extract * dropout_mask.to(extract.device)).squeeze(-1)
        is_missing = send(batch.is_empty, logits.device)
        logits = logits.masked_fill(is_missing, torch.finfo(logits.dtype).min)

        loss = None
        if labels is not None:
            loss = F.cross_entropy(logits.float(), labels.to(logits.device))
        loss = self._add_auxiliary_loss(loss, batch)
        return outputs.MultipleChoiceModelOutput(loss, logits, out.hidden_states, out.attentions)


class GPT1ForTokenClassification(GPT1PreTrainedModel):
    """Not in the paper: labels each token from the text up to that token. It has no auxiliary loss."""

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
        loss = None
        if labels is not None:
            loss = self.loss_function(logits, labels.contiguous(), self.config, **kwargs)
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
        logits = self.qa_outputs(out.last_hidden_state)  # (batch, length, 2)
        start, end = logits.movedim(-1, 0).contiguous()

        no_answer = None
        tokens = inputs_embeds if input_ids is None else input_ids
        if self.config.no_answer_at_start and tokens is not None:
            no_answer = NoAnswer(self.model, tokens.to(logits.device), attention_mask)
            start = no_answer.copy_score(start)
            end = no_answer.copy_score(end)

        loss = None
        if start_positions is not None and end_positions is not None:
            scores = [start, end]
            labels = [start_positions.to(start.device), end_positions.to(end.device)]
            if no_answer is not None:
                scores = [no_answer.hide_copies(each) for each in scores]
                labels = [no_answer.redirect(each) for each in labels]
            loss = self.loss_function(*scores, *labels)
        return outputs.QuestionAnsweringModelOutput(loss, start, end, out.hidden_states, out.attentions)
