"""GPT-1, in the order of Radford et al. (2018), section 3: the decoder, pre-training, then fine-tuning."""

import contextlib
import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_sequence, unpack_sequence
from transformers import Cache, DynamicCache, GenerationMixin, PreTrainedModel, StoppingCriteriaList, modeling_utils
from transformers import modeling_outputs as outputs
from transformers.masking_utils import create_causal_mask
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.utils import is_tracing, logging
from transformers.utils.generic import can_return_tuple, is_flash_attention_requested, merge_with_config_defaults
from transformers.utils.output_capturing import capture_outputs

from .configuration_gpt1 import GPT1Config

logger = logging.get_logger(__name__)

# What transformers calls the key-value cache: "past_key_values" before release 5.24, and "cache" since.
CACHE = dataclasses.fields(outputs.BaseModelOutputWithPast)[1].name
BACKBONES = ("GPT1Model", "GPT1ForCausalLM")
TASK_HEADS = (
    "GPT1ForSequenceClassification", "GPT1ForMultipleChoice", "GPT1ForTokenClassification", "GPT1ForQuestionAnswering"
)  # fmt: skip
_IN_BACKBONE = r"(model\.)?(layers\.|embed_)"
LOCATION_ARGUMENTS = ("subfolder", "revision", "cache_dir", "token", "local_files_only")


def cache_arguments(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Make `forward` take the cache by either name, and build one in training mode only on request."""
    signature = inspect.signature(forward)

    @functools.wraps(forward)
    def wrapper(self: nn.Module, *args: Any, past_key_values: Cache | None = None, **kwargs: Any) -> Any:
        if past_key_values is not None:
            kwargs["cache"] = past_key_values
        if self.training and kwargs.get("use_cache") is None and not any(isinstance(x, bool) for x in args):
            kwargs["use_cache"] = False
        return forward(self, *args, **kwargs)

    # Trainer, `generate` and PEFT pass only the arguments that they find in the signature.
    *parameters, var_keyword = signature.parameters.values()
    for name in ("past_key_values", "token_type_ids"):
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None))
    wrapper.__signature__ = signature.replace(parameters=[*parameters, var_keyword])  # type: ignore[attr-defined]
    return wrapper


def peek(x: Tensor) -> Any:
    """Return a tensor's one value, or None where Python may not read it: under a compiler, an exporter or vmap."""
    try:
        return None if is_tracing(x) else x.item()
    except RuntimeError:
        return None


def given_tokens(input_ids: Any, inputs_embeds: Any) -> tuple[Tensor, torch.Size]:
    """Return the ids or else the embeddings, and the shape that they have as ids."""
    if (input_ids is None) == (inputs_embeds is None):
        raise ValueError("Pass exactly one of input_ids and inputs_embeds.")
    return (inputs_embeds, inputs_embeds.shape[:-1]) if input_ids is None else (input_ids.long(), input_ids.shape)


class Dropout(nn.Dropout):
    """Dropout whose rate follows a setting of the config until someone sets `p`, as TRL does to turn it off."""

    def __init__(self, config: GPT1Config, setting: str) -> None:
        super().__init__()
        del self.p
        self.config = config
        self.setting = setting

    def __getattr__(self, name: str) -> Any:
        return getattr(self.config, self.setting) if name == "p" else super().__getattr__(name)


def eager_attention_forward(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scaling: float, **kwargs: Any
) -> tuple[Tensor, Tensor]:
    scores = query @ key.mT * scaling  # (batch, heads, queries, keys)
    if mask is not None:
        scores = scores.where(mask, torch.finfo(scores.dtype).min) if mask.dtype == torch.bool else scores + mask
    weights = module.dropout(scores.softmax(dim=-1, dtype=torch.float32).to(value.dtype))
    return (weights @ value).transpose(1, 2), weights


def flash_bounds(lengths: Tensor) -> dict[str, Any]:
    """Return what flash attention takes in place of a mask, for texts of these lengths that follow each other."""
    edges = F.pad(lengths.cumsum(dim=0), (1, 0)).int()
    longest = int(lengths.max())
    return {"cu_seq_lens_q": edges, "cu_seq_lens_k": edges, "max_length_q": longest, "max_length_k": longest}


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

    def forward(self, x: Tensor, mask: Any, **kwargs: Any) -> tuple[Tensor, Tensor | None]:
        heads, weights = self.attend(self.qkv_proj(x), mask, **kwargs)
        return self.out_proj(heads), weights

    def attend(self, qkv: Tensor, mask: Any, cache: Cache | None = None, **kwargs: Any) -> tuple[Tensor, Tensor | None]:
        # Each of the three is (batch, heads, length, head_dim).
        query, key, value = (x.transpose(1, 2) for x in qkv.unflatten(-1, (3, -1, self.head_dim)).unbind(2))
        if cache is not None:
            key, value = cache.update(key, value, self.layer_idx, kwargs=kwargs)
        if is_flash_attention_requested(self.config):
            kwargs.pop("position_ids", None)  # It would take padding for documents.
        if isinstance(mask, dict):
            kwargs |= mask
            mask = None
        registry = modeling_utils.ALL_ATTENTION_FUNCTIONS
        attention = registry.get_interface(self.config._attn_implementation, eager_attention_forward)
        dropout = self.dropout.p if self.training else 0.0
        heads, weights = attention(self, query, key, value, mask, scaling=self.scaling, dropout=dropout, **kwargs)
        return heads.reshape(*qkv.shape[:2], -1), weights


class GPT1MLP(nn.Module):
    """The position-wise feed-forward layer."""

    def __init__(self, config: GPT1Config) -> None:
        super().__init__()
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(F.gelu(self.up_proj(x), approximate="tanh"))


class GPT1Block(GradientCheckpointingLayer):
    """Attention, then the feed-forward layer. Each is added to its input, and the sum is normalized."""

    attention_class = GPT1Attention
    norm_class = nn.LayerNorm

    def __init__(self, config: GPT1Config, layer_idx: int) -> None:
        super().__init__()
        self.attention = self.attention_class(config, layer_idx)
        self.attention_norm = self.norm_class(config.hidden_size, eps=config.layer_norm_eps)
        self.mlp = GPT1MLP(config)
        self.mlp_norm = self.norm_class(config.hidden_size, eps=config.layer_norm_eps)
        self.dropout = Dropout(config, "residual_dropout")

    def forward(self, x: Tensor, mask: Any, **kwargs: Any) -> Tensor:
        attended, _ = self.attention(x, mask, **kwargs)
        n = self.attention_norm(x + self.dropout(attended))
        return self.mlp_norm(n + self.dropout(self.mlp(n)))


class LSTMBlock(GradientCheckpointingLayer):
    """The paper's baseline (section 5): an LSTM in place of a block, projected back to the embeddings' width."""

    def __init__(self, config: GPT1Config, layer_idx: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(config.hidden_size, config.lstm_size, batch_first=True)
        self.dropout = Dropout(config, "residual_dropout")
        self.out_proj = nn.Linear(config.lstm_size, config.hidden_size)
        # The embeddings start at 0.02, too faint to move a gate, and the logits need a block's usual scale.
        self.input_norm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)
        self.output_norm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)

    def forward(self, x: Tensor, mask: Any, position_ids: Tensor, cache: Cache | None = None, **kwargs: Any) -> Tensor:
        if cache is not None:
            raise ValueError("The LSTM baseline has no cache. Pass use_cache=False.")
        states = self.run_lstm(self.input_norm(x), position_ids.expand(x.shape[:2]))
        return self.output_norm(self.out_proj(self.dropout(states)))

    def run_lstm(self, x: Tensor, positions: Tensor) -> Tensor:
        """Start afresh at each position 0, and skip padding, which repeats a position."""
        is_start = F.pad(positions[:, 1:] == 0, (1, 0), value=True)
        is_kept = is_start | (positions != positions.roll(1, dims=-1))
        if not is_start[:, 1:].any() and (is_kept[:, 1:] <= is_kept[:, :-1]).all():
            return self.lstm(x)[0]  # Each row is one text, with any padding after it.
        texts = x[is_kept].tensor_split(is_start[is_kept].nonzero()[1:, 0].cpu())
        sequences, _ = self.lstm(pack_sequence(list(texts), enforce_sorted=False))
        last_kept = is_kept.flatten().cumsum(dim=0) - 1
        return torch.cat(unpack_sequence(sequences))[last_kept].unflatten(0, x.shape[:2])


class GPT1PreTrainedModel(PreTrainedModel):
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

    def make_decoder(self) -> "GPT1Model":
        return GPT1Model(self.config)

    def save_pretrained(self, *args: Any, **kwargs: Any) -> None:
        super().save_pretrained(*args, **{"save_original_format": False, **kwargs})

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """Load a model as in transformers. Another of these heads starts anew, and a user's own one is refused.

        So is a checkpoint that lacks some of its backbone. With `output_loading_info`, the report tells instead.
        """
        name = pretrained_model_name_or_path
        location = {key: kwargs[key] for key in LOCATION_ARGUMENTS if key in kwargs}
        saved: dict[str, Any] = {}
        with contextlib.suppress(OSError):  # The weights may come with a config from elsewhere.
            saved = cls.config_class.get_config_dict(name, **location)[0] if name else {}
        architectures = kwargs.get("architectures") or getattr(kwargs.get("config"), "architectures", None)
        saved_class, *_ = architectures or saved.get("architectures") or ["GPT1Model"]
        meets_users_head = cls.__name__ in TASK_HEADS and saved_class not in (*BACKBONES, *TASK_HEADS)
        own_kinds = {each.__name__ for each in cls.__mro__} & set(TASK_HEADS)
        is_new_head = meets_users_head or (bool(own_kinds) and saved_class in set(TASK_HEADS) - own_kinds)

        wants_report = kwargs.pop("output_loading_info", False)
        may_mismatch = kwargs.pop("ignore_mismatched_sizes", False)
        kwargs |= {"output_loading_info": True, "ignore_mismatched_sizes": may_mismatch or is_new_head}
        model, report = super().from_pretrained(name, *args, **kwargs)
        head = {key: x for key, x in model.named_parameters() if key.startswith(("classifier.", "qa_outputs."))}
        saved_head = (head.keys() - report["missing_keys"]) | (report["unexpected_keys"] - {"lm_head.weight"})
        if meets_users_head and saved_head and not wants_report:
            raise ValueError(
                f"{name} holds a {saved_class}, so load it with {saved_class}.from_pretrained. "
                f'If that class computes the same logits as this one, pass architectures=["{cls.__name__}"].'
            )
        if is_new_head:  # The classifiers all call their layer `classifier`, as PEFT needs, so it has been loaded.
            for key in sorted(head.keys() - report["missing_keys"]):
                head[key].data.normal_(std=model.config.initializer_range if key.endswith("weight") else 0.0)
            report["missing_keys"] |= head.keys()
            model.config.architectures = [cls.__name__]  # Or else a config that is saved alone would mislead.

        has_saved_blocks = all(saved.get(x) == getattr(model.config, x) for x in ("num_hidden_layers", "lstm_size"))
        lacking = {key for key, *_ in report["mismatched_keys"] if key not in head and not may_mismatch}
        lacking |= {key for key in report["missing_keys"] if has_saved_blocks and re.match(_IN_BACKBONE, key)}
        if lacking and not wants_report:
            raise ValueError(f"{name} lacks {len(lacking)} weight(s) that this model needs, such as {min(lacking)}.")
        return (model, report) if wants_report else model


class GPT1Model(GPT1PreTrainedModel):
    """The decoder: token and position embeddings, then the blocks. There is no final norm."""

    block_class = GPT1Block
    _can_record_outputs = {"hidden_states": [GPT1Block, LSTMBlock], "attentions": GPT1Attention}

    def __init__(self, config: GPT1Config) -> None:
        super().__init__(config)
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.embed_positions = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.dropout = Dropout(config, "embedding_dropout")
        block = LSTMBlock if config.lstm_size else self.block_class
        self.layers = nn.ModuleList(block(config, index) for index in range(config.num_hidden_layers))
        self.gradient_checkpointing = False
        self.post_init()

    @cache_arguments
    @merge_with_config_defaults
    @capture_outputs
    def forward(
        self, input_ids: Tensor | None = None, attention_mask: Any = None, position_ids: Tensor | None = None,
        cache: Cache | None = None, inputs_embeds: Tensor | None = None, use_cache: bool | None = None, **kwargs: Any,
    ) -> outputs.BaseModelOutputWithPast:  # fmt: skip
        """Return the last block's output for each token.

        Padding may be on either side. `position_ids` that restart, with no mask, keep packed documents apart.
        """
        tokens, shape = given_tokens(input_ids, inputs_embeds)
        if 0 in shape:
            raise ValueError("The input has no tokens. An empty text has none, unless it is framed by task tokens.")
        x = self.embed(tokens, kwargs.pop("token_type_ids", None))  # (rows, length, hidden)
        if isinstance(attention_mask, Tensor) and attention_mask.ndim in (1, 3):
            attention_mask = attention_mask.reshape(len(x), -1)
        if position_ids is not None:
            position_ids = position_ids.reshape(-1, position_ids.shape[-1])
        mask, position_ids = self.lay_out(x, attention_mask, position_ids, cache)
        if use_cache and cache is None:
            cache = DynamicCache(config=self.config)

        h = self.dropout(x + self.embed_positions(position_ids).to(x.device))
        for block in self.layers:
            h = block(h, mask, position_ids=position_ids, cache=cache, **kwargs)
        return outputs.BaseModelOutputWithPast(h.view(*shape, -1), cache)

    def embed(self, tokens: Tensor, token_type_ids: Tensor | None) -> Tensor:
        """Turn ids or embeddings into rows of embeddings. As in GPT-2, token types are ids of the vocabulary."""
        x = tokens if tokens.is_floating_point() else self.embed_tokens(tokens.reshape(-1, tokens.shape[-1]))
        x = x.reshape(-1, *x.shape[-2:])
        if token_type_ids is not None and self.config.token_types:
            return x + self.embed_tokens(token_type_ids.reshape(-1, x.shape[1]))
        if token_type_ids is not None and not is_tracing(x):
            logger.warning_once("This model was trained with token_types=False, so it ignores token_type_ids.")
        return x

    def lay_out(self, x: Tensor, mask: Any, position_ids: Tensor | None, cache: Cache | None) -> tuple[Any, Tensor]:
        """Return what each token may attend to, and its position."""
        documents = position_ids if mask is None else None
        if position_ids is None:
            position_ids = self.default_positions(x, mask, cache)
        # The limit is on positions, not on a row's width: a row may hold padding or several documents.
        self.config.check_fits_context((peek(position_ids.max()) or 0) + 1)

        if is_flash_attention_requested(self.config):
            if getattr(mask, "ndim", 2) == 4 or getattr(cache, "is_compileable", False):
                raise ValueError('Flash attention takes no 4D mask or static cache. Use attn_implementation="sdpa".')
            if documents is not None and cache is None:  # transformers finds them only in a batch of one row.
                is_start = F.pad(documents.expand(len(x), -1).diff() != 1, (1, 0), value=True)
                return flash_bounds(is_start.flatten().cumsum(dim=0).bincount()[1:].to(x.device)), position_ids
        is_first_pass = cache is None and getattr(self.config, "is_causal", True)
        if is_first_pass and mask is not None and mask.ndim == 2 and peek((mask[:, 1:] <= mask[:, :-1]).all()):
            mask = None  # No token looks ahead at padding on the right, and without a mask SDPA is faster.
        return self.causal_mask(x, mask, documents, cache), position_ids

    def default_positions(self, x: Tensor, mask: Tensor | None, cache: Cache | None) -> Tensor:
        if mask is not None and mask.ndim == 2:
            # The position embeddings are absolute, so left padding must not shift the real tokens.
            return (mask.long().cumsum(dim=-1) - 1).clamp(min=0)[:, -x.shape[1] :]
        return torch.arange(x.shape[1], device=x.device)[None] + (0 if cache is None else cache.get_seq_length())

    def causal_mask(self, x: Tensor, mask: Tensor | None, documents: Tensor | None, cache: Cache | None) -> Any:
        return create_causal_mask(self.config, x, mask, position_ids=documents, **{CACHE: cache})


class GPT1GenerationMixin(GenerationMixin):
    """Fits transformers' `generate` to absolute positions, and to tokens that mark the end of a word."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # With label smoothing, Trainer shifts the labels only for the classes in this table.
        MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[f"gpt1-{cls.__name__}"] = cls.__name__

    def generate(
        self, inputs: Tensor | None = None, generation_config: Any = None, logits_processor: Any = None,
        stopping_criteria: Any = None, *args: Any, **kwargs: Any,
    ) -> Any:  # fmt: skip
        """Generate as in transformers. Padding may be on either side."""
        kwargs.setdefault("input_ids", inputs)
        if "cache" in kwargs or "past_key_values" in kwargs:
            kwargs[CACHE] = kwargs.pop("cache", kwargs.pop("past_key_values", None))
        configs = [vars(config) for config in (self.generation_config, generation_config) if config is not None]
        settings = {name: value for config in configs for name, value in config.items() if value is not None} | kwargs
        if settings.get("cache_implementation") != "paged":  # That takes neither masks nor stopping criteria.
            criteria = [*(stopping_criteria or ()), *self.prepare_prompts(kwargs, settings)]
            stopping_criteria = StoppingCriteriaList(criteria) if criteria else None
        inputs = kwargs.pop("input_ids")
        return super().generate(inputs, generation_config, logits_processor, stopping_criteria, *args, **kwargs)

    def prepare_prompts(self, kwargs: dict[str, Any], settings: dict[str, Any]) -> list[Any]:
        """Change the keywords of `generate` in place, and return further stopping criteria."""
        ids = kwargs["input_ids"]
        pad = settings.get("pad_token_id")
        pad_may_be_text = pad is None or pad in torch.as_tensor(settings.get("eos_token_id") or []).flatten()
        if kwargs.get("attention_mask") is None and kwargs.get("inputs_embeds") is None and ids is not None:
            kwargs["attention_mask"] = torch.ones_like(ids) if pad_may_be_text else (ids != pad).long()
        mask = kwargs.get("attention_mask")
        if mask is not None and mask.ndim == 2 and not mask[:, -1].all():
            _move_padding_left(kwargs, settings.get("bos_token_id"))

        stop_strings = settings.get("stop_strings")
        if stop_strings is None or kwargs.get("tokenizer") is None:
            return []
        kwargs["stop_strings"] = None  # transformers' search decodes each token alone, which misplaces our spaces.
        stop_strings = [stop_strings] if isinstance(stop_strings, str) else stop_strings
        prompt_width = 0 if ids is None else ids.shape[1]
        return [functools.partial(_has_stop_string, kwargs["tokenizer"], stop_strings, prompt_width)]

    def heal_tokens(self, input_ids: Tensor, tokenizer: Any = None) -> Tensor:
        """Replace each prompt's last token, which ends a word, by the likeliest that begins like it."""
        if tokenizer is None:
            raise ValueError("Token healing needs the tokenizer: pass generate(..., tokenizer=tokenizer).")
        healed = input_ids.clone()
        for row in healed:
            context = row[:-1][row[:-1] != tokenizer.pad_token_id]
            if len(context) and int(row[-1]) not in tokenizer.added_tokens_decoder:
                stem = tokenizer.convert_ids_to_tokens(int(row[-1])).removesuffix("</w>")
                candidates = sorted(index for token, index in tokenizer.get_vocab().items() if token.startswith(stem))
                logits = self(context[None], logits_to_keep=1, return_dict=True).logits[0, -1]
                logits[row[-1]] += 1  # transformers favours the original token by as much.
                row[-1] = candidates[logits[candidates].argmax()]
        return healed


def _move_padding_left(kwargs: dict[str, Any], bos_token_id: int | None) -> None:
    """Make every row end in a real token, because a text continues from its row's last column."""
    mask = kwargs["attention_mask"]
    cached = 0 if kwargs.get(CACHE) is None else int(kwargs[CACHE].get_seq_length())
    order = mask[:, cached:].long().argsort(dim=-1, stable=True)  # What the cache holds stays where it is.
    rows, width = order.shape
    for name in ("input_ids", "inputs_embeds", "attention_mask", "position_ids", "token_type_ids"):
        if kwargs.get(name) is not None and kwargs[name].shape[1] >= width:
            x = kwargs[name].expand(rows, *kwargs[name].shape[1:])
            kwargs[name] = torch.cat([x[:, :-width], take_columns(x[:, -width:], order)], dim=1)
    is_empty = ~mask.bool().any(dim=-1)
    if kwargs.get("inputs_embeds") is None and is_empty.any():  # It starts as a call with no prompt does.
        kwargs["input_ids"][is_empty, -1] = bos_token_id
        kwargs["attention_mask"][is_empty, -1] = 1


def _has_stop_string(tokenizer: Any, strings: list[str], prompt_width: int, ids: Tensor, *_: Any, **__: Any) -> Tensor:
    """Mark the rows whose decoded text has a stop string that reaches past the prompt."""
    is_done = []
    for row in ids.tolist():
        prompt_end = len(tokenizer.decode(row[:prompt_width]))
        text = tokenizer.decode(row).lower()
        is_done.append(any(string.lower() in text[max(0, prompt_end - len(string) + 1) :] for string in strings))
    return torch.tensor(is_done, device=ids.device)


class GPT1ForCausalLM(GPT1PreTrainedModel, GPT1GenerationMixin):
    """Pre-training, L1: predict each next token through the transposed token embeddings."""

    _tied_weights_keys = {"lm_head.weight": "model.embed_tokens.weight"}

    def __init__(self, config: GPT1Config) -> None:
        super().__init__(config)
        self.model = self.make_decoder()
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self.post_init()

    @cache_arguments
    @can_return_tuple
    def forward(
        self, input_ids: Tensor | None = None, attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None, cache: Cache | None = None, inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None, use_cache: bool | None = None, logits_to_keep: int | Tensor = 0,
        skip_logits: bool = False, **kwargs: Any,
    ) -> outputs.CausalLMOutputWithPast:  # fmt: skip
        """Return the next-token logits and, with `labels`, the loss. With `skip_logits` too, return the loss alone."""
        kwargs |= {"position_ids": position_ids, "cache": cache, "inputs_embeds": inputs_embeds, "use_cache": use_cache}
        out = self.model(input_ids, attention_mask=attention_mask, return_dict=True, **kwargs)
        hidden = out.last_hidden_state
        if labels is not None and skip_logits:
            loss: Tensor | None = self.loss_alone(hidden, labels, **kwargs)
            return outputs.CausalLMOutputWithPast(loss, None, out.get(CACHE), out.hidden_states, out.attentions)
        logits = self.lm_head(_states_to_keep(hidden, logits_to_keep))
        loss = None if labels is None else self.loss_function(logits, labels, self.config.vocab_size, **kwargs)
        return outputs.CausalLMOutputWithPast(loss, logits, out.get(CACHE), out.hidden_states, out.attentions)

    def loss_alone(self, hidden: Tensor, labels: Tensor, **kwargs: Any) -> Tensor:
        return self.loss_function(self.lm_head(hidden), labels, self.config.vocab_size, **kwargs)


def _states_to_keep(hidden: Tensor, kept: int | Tensor) -> Tensor:
    if isinstance(kept, int):
        return hidden[..., -kept:, :]
    # Only recent releases of transformers pass indices for each row, and have this function.
    return hidden[:, kept] if kept.ndim == 1 else modeling_utils.slice_logits_to_keep(hidden, kept)


def take_columns(x: Tensor, columns: Tensor) -> Tensor:
    """Reorder each row of ids or of embeddings."""
    columns = columns.to(x.device)
    return x.gather(1, columns if x.ndim == 2 else columns[..., None].expand_as(x))


def left_align(real: Tensor) -> Tensor:
    """Return the columns that move each row's real tokens to its front. ONNX has no stable sort, so no keys tie."""
    columns = torch.arange(real.shape[-1], device=real.device)
    return torch.where(real, columns, columns + real.shape[-1]).argsort(dim=-1)


class Texts:
    """A head's input with one row for each text, and the paper's input transformations of it.

    Attributes:
        tokens: Ids as (rows, length), or their embeddings from `table`.
        real: (rows, length), false at padding, which may be anywhere in a row.
    """

    def __init__(self, config: GPT1Config, tokens: Tensor, mask: Tensor | None, table: Any = None) -> None:
        self.config = config
        self.tokens = tokens
        self.table = table
        if mask is not None and mask.ndim == 2:
            self.real = mask[:, -tokens.shape[1] :].bool().to(tokens.device)  # The mask may cover a cache too.
        elif tokens.is_floating_point():
            self.real = torch.ones_like(tokens[..., 0], dtype=torch.bool)
        else:
            # Users often pad with the eos token, `<extract>`. In a framed row, the one after the last word is real.
            is_token = ~self.find(config.pad_token_id)
            is_extract = self.find(config.eos_token_id)
            follows_word = F.pad(is_token & ~is_extract, (1, 0))[:, :-1]
            may_be_padding = is_extract & self.find(config.bos_token_id).any(dim=-1, keepdim=True)
            self.real = (is_token & ~may_be_padding) | (may_be_padding & follows_word)

    def find(self, token_id: int | list[int] | None) -> Tensor:
        """Mark where a token stands, or any of several."""
        found = torch.zeros(self.tokens.shape[:2], dtype=torch.bool, device=self.tokens.device)
        for each in self.config.in_vocabulary(token_id):
            if self.tokens.is_floating_point():
                found = found | (self.tokens == self.table.weight[each].to(self.tokens.device)).all(dim=-1)
            else:
                found = found | (self.tokens == each)
        return found

    def add_task_tokens(self, has_choices: bool, can_widen: bool = True) -> bool:
        """Make each row `<start> text <extract>`, and return whether that has added a column at each end.

        In a row that has the token already, its new column is padding. So no shape depends on the ids.
        """
        config = self.config
        if self.tokens.is_floating_point() or not config.expects_frame:
            return False
        count = self.real.long().cumsum(dim=-1)
        length = count[:, -1:]
        is_last = self.real & (count == length)
        is_text = (length > 0) | (not has_choices)  # Among choices, a row with no tokens is a missing one.
        lacks_start = is_text & ~(self.find(config.bos_token_id) & self.real).any(dim=-1, keepdim=True)
        lacks_extract = is_text & ~(self.find(config.eos_token_id) & is_last).any(dim=-1, keepdim=True)
        lacks_any = peek((lacks_start | lacks_extract).any())
        can_add = can_widen and config.add_task_tokens
        if lacks_any and not can_add:
            logger.warning_once("A text lacks <start> or <extract>. Load the tokenizer with task_tokens=True.")
        if lacks_any is False or not can_add:
            return False

        # A text that fills the context gives up its last words. A longer one stays, for the decoder to refuse.
        context = config.max_position_embeddings
        is_kept = (count < context - lacks_start.long()) | (is_last & ~lacks_extract) | (length > context)
        self.real = torch.cat([lacks_start, self.real & is_kept, lacks_extract], dim=-1)
        with_start = F.pad(self.tokens, (1, 0), value=config.bos_token_id)
        self.tokens = F.pad(with_start, (0, 1), value=config.in_vocabulary(config.eos_token_id)[0])
        return True

    def add_other_order(self) -> Tensor:
        """Follow each `<start> a <delim> b <extract>` with `<start> b <delim> a <extract>`. Return its columns."""
        position = self.real.long().cumsum(dim=-1) - 1
        is_delimiter = self.find(self.config.sep_token_id) & self.real
        count = is_delimiter.sum(dim=-1)
        # Embeddings may begin with a learnt prompt, which stays in front and may hold copies of any token.
        has_prompt = self.tokens.is_floating_point()
        if peek((count < 1 if has_prompt else count != 1).any()):
            raise ValueError("A symmetric model reads pairs: each row needs one <delim>, as tokenizer(a, b) gives it.")
        start = (position * self.find(self.config.bos_token_id if has_prompt else None) * self.real).amax(-1, True)
        delimiter = (position * is_delimiter).amax(dim=-1, keepdim=True)
        extract = position[:, -1:]

        new_delimiter = start + extract - delimiter
        source = torch.where(position < new_delimiter, position - start + delimiter, position - new_delimiter + start)
        source = torch.where(position == new_delimiter, delimiter, source)
        moves = self.real & (position > start) & (position < extract)
        own = torch.arange(position.shape[-1], device=position.device).expand_as(position)
        other = torch.where(moves, left_align(self.real).gather(-1, source * moves), own)
        columns = torch.stack([own, other], dim=1).flatten(0, 1)
        self.tokens = take_columns(self.tokens.repeat_interleave(2, dim=0), columns)
        self.real = self.real.repeat_interleave(2, dim=0)
        return columns

    def next_token_weights(self, per_example: int) -> Tensor:
        """Weigh each text's tokens but its first, for a mean over tokens, an example's texts, and then examples."""
        lengths = self.real.sum(dim=-1).view(-1, per_example, 1)
        num_texts = (lengths > 0).sum(dim=1, keepdim=True).clamp(min=1)
        is_target = torch.arange(1, self.real.shape[-1], device=lengths.device) < lengths
        return (is_target.float() / ((lengths - 1).clamp(min=1) * num_texts * len(lengths))).flatten()


class GPT1TaskModel(GPT1PreTrainedModel):
    """Fine-tuning: one linear layer on the extract token, trained on L3 = L2 + λ · L1.

    In evaluation mode `loss` is L2 alone. With `auxiliary_loss=True`, it is λ · L1 even without labels.
    """

    _tied_weights_keys = {"lm_head.weight": "model.embed_tokens.weight"}
    accepts_loss_kwargs = False  # The loss is a mean over examples, which Trainer must scale for accumulation.
    has_choices = False

    def __init__(self, config: GPT1Config) -> None:
        super().__init__(config)
        self.num_labels = 1 if self.has_choices else config.num_labels
        self.model = self.make_decoder()
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self.dropout = Dropout(config, "classifier_dropout")
        self.classifier = nn.Linear(config.hidden_size, self.num_labels)
        self.post_init()

    def read(
        self, input_ids: Tensor | None, mask: Any, inputs_embeds: Tensor | None, with_lm_loss: bool,
        position_ids: Tensor | None = None, token_type_ids: Tensor | None = None, num_choices: int | None = None,
        **kwargs: Any,
    ) -> tuple[Tensor, Tensor, Tensor | None, Any]:  # fmt: skip
        """Return the states of `<extract>` as (examples, texts, hidden), the empty texts, L1 and the whole output."""
        tokens, shape = given_tokens(input_ids, inputs_embeds)
        per_example = self.count_texts(shape, num_choices)
        cache = kwargs.get("cache")
        if len(shape) == 3:
            tokens = tokens.flatten(0, 1)
            mask = None if mask is None else mask.flatten(0, 1)
            position_ids = None if position_ids is None else position_ids.expand(shape).flatten(0, 1)
        if shape[-1] == 0:  # All the texts are blank.
            tokens = F.pad(tokens, (0, 1))
            mask = torch.zeros_like(tokens) if mask is None else F.pad(mask, (0, 1))

        texts = Texts(self.config, tokens, mask, self.model.embed_tokens)
        if mask is None:
            mask = F.pad(texts.real, (0 if cache is None else cache.get_seq_length(), 0), value=True)
        kwargs["use_cache"] = bool(kwargs.get("use_cache"))
        can_widen = cache is None and not kwargs["use_cache"] and mask.ndim == 2
        is_widened = texts.add_task_tokens(per_example > 1, can_widen)
        if is_widened:
            mask = texts.real
        if is_widened and position_ids is not None:
            shifted = F.pad((position_ids + mask[:, :1]) * mask[:, 1:-1], (1, 0))
            position_ids = torch.cat([shifted, shifted.amax(dim=-1, keepdim=True) + mask[:, -1:]], dim=-1)
        if is_widened and token_type_ids is not None:
            types = token_type_ids.reshape(len(mask), -1)
            token_type_ids = torch.cat([types[:, :1], types, types[:, -1:]], dim=-1)

        x = self.model.embed(texts.tokens, token_type_ids)
        is_symmetric = self.config.symmetric and not self.has_choices
        if is_symmetric:
            per_example = 2
            x = take_columns(x.repeat_interleave(2, dim=0), texts.add_other_order())
            mask = mask.repeat_interleave(2, dim=0)
            position_ids = None if position_ids is None else position_ids.expand(shape[0], -1).repeat_interleave(2, 0)
        if cache is not None and len(x) > shape[0]:
            cache.batch_repeat_interleave(per_example)
        out = self.model(inputs_embeds=x, attention_mask=mask, position_ids=position_ids, return_dict=True, **kwargs)

        order = left_align(texts.real)
        states = take_columns(out.last_hidden_state, order)
        lengths = texts.real.sum(dim=-1).to(states.device)
        extract = states[torch.arange(len(states), device=states.device), (lengths - 1).clamp(min=0)]
        lm_loss = None
        if with_lm_loss:
            targets = texts.tokens.gather(-1, order)[:, 1:].flatten()
            lm_loss = self.weighted_loss(states[:, :-1].flatten(0, 1), targets, texts.next_token_weights(per_example))

        # The hidden states line up with the caller's tokens, and the given rows come before their other orders.
        if is_widened and out.hidden_states:
            out.hidden_states = tuple(None if h is None else h[:, 1:-1] for h in out.hidden_states)
        for name in ("hidden_states", "attentions"):
            if is_symmetric and out.get(name):
                out[name] = tuple(None if h is None else torch.cat([h[::2], h[1::2]]) for h in out[name])
        is_empty = (lengths == 0).view(-1, per_example)
        return extract.unflatten(0, is_empty.shape).masked_fill(is_empty[..., None], 0), is_empty, lm_loss, out

    def count_texts(self, shape: torch.Size, num_choices: int | None) -> int:
        """Check the shape of the ids, and return the number of texts in an example."""
        rows_per_example = num_choices if self.has_choices else 1
        if not rows_per_example and len(shape) == 3:
            return shape[1]
        if rows_per_example and len(shape) == 2 and shape[0] % rows_per_example == 0:
            return rows_per_example
        wanted = "(batch, choices, length), or its rows and num_choices" if self.has_choices else "(batch, length)"
        raise ValueError(f"This head takes {wanted}, not {tuple(shape)}.")

    def wants_lm_loss(self, inputs_embeds: Tensor | None, has_task_loss: bool) -> bool:
        """Return whether this pass adds the auxiliary loss. If it trains and cannot, warn."""
        is_wanted = bool(self.training and self.config.lm_loss_weight)
        is_possible = inputs_embeds is None and has_task_loss
        if is_wanted and not is_possible and torch.is_grad_enabled() and not torch.compiler.is_compiling():
            cause = "embeddings and no ids" if has_task_loss else "no labels, as with Trainer's label smoothing"
            logger.warning_once(f"Training without the auxiliary loss, because the head got {cause}.")
        return is_wanted and is_possible

    def weighted_loss(self, states: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        logits = self.lm_head(states).float()
        return (F.cross_entropy(logits, targets.to(logits.device), reduction="none") * weights.to(logits.device)).sum()

    def total_loss(self, task_loss: Tensor | None, lm_loss: Tensor | None) -> Tensor | None:
        if lm_loss is None:
            return task_loss
        auxiliary_loss = self.config.lm_loss_weight * lm_loss
        return auxiliary_loss if task_loss is None else task_loss + auxiliary_loss.to(task_loss.device)


class GPT1ForSequenceClassification(GPT1TaskModel):
    """Classification, entailment and, with `config.symmetric`, similarity. One label means regression."""

    @cache_arguments
    @can_return_tuple
    def forward(
        self, input_ids: Tensor | None = None, attention_mask: Tensor | None = None, labels: Tensor | None = None,
        inputs_embeds: Tensor | None = None, position_ids: Tensor | None = None, cache: Cache | None = None,
        auxiliary_loss: bool = False, **kwargs: Any,
    ) -> outputs.SequenceClassifierOutput:  # fmt: skip
        """Classify each row of `input_ids`, which is (batch, length)."""
        with_lm_loss = self.wants_lm_loss(inputs_embeds, labels is not None or auxiliary_loss)
        kwargs |= {"position_ids": position_ids, "cache": cache}
        extract, _, lm_loss, out = self.read(input_ids, attention_mask, inputs_embeds, with_lm_loss, **kwargs)
        logits = self.classifier(self.dropout(extract.sum(dim=1)))
        if labels is not None and self.num_labels == 1 and self.config.problem_type != "single_label_classification":
            labels = labels.float()
        task_loss = None if labels is None else self.loss_function(labels, logits.float(), self.config)
        loss = self.total_loss(task_loss, lm_loss)
        if kwargs.get("use_cache"):
            return outputs.SequenceClassifierOutputWithPast(loss, logits, out[CACHE], out.hidden_states, out.attentions)
        return outputs.SequenceClassifierOutput(loss, logits, out.hidden_states, out.attentions)


class GPT1ForMultipleChoice(GPT1TaskModel):
    """Scores each choice, with a softmax over the choices. A row with no tokens is a missing choice."""

    has_choices = True

    @cache_arguments
    @can_return_tuple
    def forward(
        self, input_ids: Tensor | None = None, attention_mask: Tensor | None = None, labels: Tensor | None = None,
        inputs_embeds: Tensor | None = None, position_ids: Tensor | None = None, cache: Cache | None = None,
        num_choices: int | None = None, auxiliary_loss: bool = False, **kwargs: Any,
    ) -> outputs.MultipleChoiceModelOutput:  # fmt: skip
        """Score `input_ids`, which is (batch, choices, length) or, with `num_choices`, (batch * choices, length)."""
        with_lm_loss = self.wants_lm_loss(inputs_embeds, labels is not None or auxiliary_loss)
        kwargs |= {"position_ids": position_ids, "cache": cache, "num_choices": num_choices}
        extract, is_missing, lm_loss, out = self.read(input_ids, attention_mask, inputs_embeds, with_lm_loss, **kwargs)

        # An example's choices share one dropout mask, so that it favours none of them.
        dropout_mask = self.dropout(torch.ones_like(extract[:, :1]))
        logits = self.classifier(extract * dropout_mask.to(extract.device)).squeeze(-1)
        logits = logits.masked_fill(is_missing.to(logits.device), torch.finfo(logits.dtype).min)
        task_loss = None if labels is None else F.cross_entropy(logits.float(), labels.to(logits.device))
        loss = self.total_loss(task_loss, lm_loss)
        return outputs.MultipleChoiceModelOutput(loss, logits, out.hidden_states, out.attentions)


class GPT1ForTokenClassification(GPT1PreTrainedModel):
    """Not in the paper: labels each token from the text up to that token."""

    def __init__(self, config: GPT1Config) -> None:
        super().__init__(config)
        self.num_labels = config.num_labels
        self.model = self.make_decoder()
        self.dropout = Dropout(config, "classifier_dropout")
        self.classifier = nn.Linear(config.hidden_size, config.num_labels)
        self.post_init()

    @cache_arguments
    @can_return_tuple
    def forward(
        self, input_ids: Tensor | None = None, attention_mask: Tensor | None = None, labels: Tensor | None = None,
        inputs_embeds: Tensor | None = None, position_ids: Tensor | None = None, cache: Cache | None = None,
        **kwargs: Any,
    ) -> outputs.TokenClassifierOutput:  # fmt: skip
        out = self.model(input_ids, attention_mask, position_ids, cache, inputs_embeds, return_dict=True, **kwargs)
        logits = self.classifier(self.dropout(out.last_hidden_state))
        loss = None if labels is None else self.loss_function(logits, labels.contiguous(), self.config, **kwargs)
        return outputs.TokenClassifierOutput(loss, logits, out.hidden_states, out.attentions)


class GPT1ForQuestionAnswering(GPT1PreTrainedModel):
    """Not in the paper: scores each token as an answer's first and last.

    Scripts read "no answer" at the first token. `<start>` has seen nothing, so it takes the score of `<extract>`.
    """

    accepts_loss_kwargs = False

    def __init__(self, config: GPT1Config) -> None:
        super().__init__(config)
        self.model = self.make_decoder()
        self.qa_outputs = nn.Linear(config.hidden_size, 2)
        self.post_init()

    @cache_arguments
    @can_return_tuple
    def forward(
        self, input_ids: Tensor | None = None, attention_mask: Tensor | None = None,
        start_positions: Tensor | None = None, end_positions: Tensor | None = None,
        inputs_embeds: Tensor | None = None, position_ids: Tensor | None = None, cache: Cache | None = None,
        **kwargs: Any,
    ) -> outputs.QuestionAnsweringModelOutput:  # fmt: skip
        out = self.model(input_ids, attention_mask, position_ids, cache, inputs_embeds, return_dict=True, **kwargs)
        logits = self.qa_outputs(out.last_hidden_state).movedim(-1, 0)  # (2, batch, length)
        tokens, _ = given_tokens(input_ids, inputs_embeds)
        texts = Texts(self.config, tokens.to(logits.device), attention_mask, self.model.embed_tokens)
        column = torch.arange(logits.shape[-1], device=logits.device)
        first = torch.where(texts.real, column, logits.shape[-1] - 1).amin(dim=1, keepdim=True)
        last = torch.where(texts.real, column, 0).amax(dim=1, keepdim=True)
        has_start = texts.find(self.config.bos_token_id).gather(1, first)
        is_framed = has_start & texts.find(self.config.eos_token_id).gather(1, last) & self.config.no_answer_at_start
        is_copy = is_framed & ((column == first) | (column == 0))  # With left padding, scripts still read column 0.
        start, end = (torch.where(is_copy, x.gather(1, last), x).contiguous() for x in logits)

        loss = None
        if start_positions is not None and end_positions is not None:
            # In the loss, "no answer" competes only once, at `<extract>`.
            labels = torch.stack([start_positions, end_positions]).view(2, -1, 1).clamp(min=0).to(logits.device)
            labels = torch.where((is_copy & (column == labels)).any(dim=-1, keepdim=True), last, labels).squeeze(-1)
            loss = self.loss_function(*logits.masked_fill(is_copy, torch.finfo(logits.dtype).min), *labels)
        return outputs.QuestionAnsweringModelOutput(loss, start, end, out.hidden_states, out.attentions)
