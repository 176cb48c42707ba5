"""The language model: the paper's pre-training objective, L1."""

from typing import Any

from torch import Tensor
from torch.nn import functional as F
from transformers import Cache, GenerationMixin
from transformers.modeling_outputs import CausalLMOutputWithPast
from transformers.modeling_utils import slice_logits_to_keep
from transformers.utils import can_return_tuple
from transformers.utils.deprecation import deprecate_kwarg

from .backbone import GPT1Model
from .config import GPT1Config
from .lm_head import LMHead, language_model_loss
from .pretrained import GPT1PreTrainedModel

IGNORED = -100


class GPT1ForCausalLM(GPT1PreTrainedModel, GenerationMixin):
    """Predicts each next token through the transposed token embeddings."""

    _tied_weights_keys = {"lm_head.weight": "model.embed_tokens.weight"}

    def __init__(self, config: GPT1Config) -> None:
        super().__init__(config)
        self.model = GPT1Model(config)
        self.lm_head = LMHead(config.hidden_size, config.vocab_size, bias=False)
        self.post_init()

    def adjust_generation_fn(self, *args: Any, **kwargs: Any) -> None:
        super().adjust_generation_fn(*args, **kwargs)
        for name in ("eos_token_id", "pad_token_id"):  # the 2018 generation config has neither
            if getattr(self.generation_config, name) is None:
                setattr(self.generation_config, name, getattr(self.config, name))

    def generate(self, inputs: Tensor | None = None, *args: Any, **kwargs: Any) -> Any:
        """A text continues from its row's last place, so padding on the right first moves to the left."""
        ids, mask = kwargs.get("input_ids", inputs), kwargs.get("attention_mask")
        if ids is not None and mask is not None and mask.shape == ids.shape and not mask[:, -1].all():
            order = mask.long().argsort(dim=-1, stable=True)
            kwargs.pop("input_ids", None)
            inputs, kwargs["attention_mask"] = ids.gather(-1, order), mask.gather(-1, order)
        return super().generate(inputs, *args, **kwargs)

    @deprecate_kwarg("past_key_values", "5.40.0", new_name="cache")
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
    ) -> CausalLMOutputWithPast:
        """With `labels` and `skip_logits=True`, return the loss alone, which is faster and needs far less memory."""
        outputs = self.model(
            input_ids,
            attention_mask,
            position_ids,
            cache=cache,
            inputs_embeds=inputs_embeds,
            use_cache=use_cache,
            **kwargs,
        )
        hidden = outputs.last_hidden_state

        loss = logits = None
        if labels is not None and skip_logits:
            targets = kwargs.get("shift_labels")
            targets = (F.pad(labels[:, 1:], (0, 1), value=IGNORED) if targets is None else targets).flatten()
            counted = targets != IGNORED
            count = kwargs.get("num_items_in_batch")  # Trainer's, over all micro-batches and processes
            weights = counted / (counted.sum().clamp(min=1) if count is None else count)
            loss = language_model_loss(self.lm_head, hidden.flatten(0, 1), targets * counted, weights.float())
        else:
            logits = self.lm_head(slice_logits_to_keep(hidden, logits_to_keep))
            if labels is not None:
                loss = self.loss_function(logits=logits, labels=labels, vocab_size=self.config.vocab_size, **kwargs)
        return CausalLMOutputWithPast(
            loss=loss,
            logits=logits,
            cache=outputs.cache,
            hidden_states=outputs.hidden_states,
            attentions=outputs.attentions,
        )
