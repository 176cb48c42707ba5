"""The decoder with faster kernels, with attention on packed batches, and with few waits for a GPU."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Cache

from ..model import architecture_gpt1 as plain
from ..model.configuration_gpt1 import GPT1Config
from .devices import compute_dtype, host_device, is_eager, send, to_host
from .kernels import additive_mask, fast_kernels, is_eager_cpu, linear, linear_with_gelu, without_cudnn
from .packing import LongRow, Packing, text_mask
from .plainness import are_unobserved, replicas_own_hooks
from .precision import LayerNorm, cast_together

# glibc maps fresh pages for each tensor of over 32 MB, which the feed-forward layer would make of a large batch.
_TOKENS_PER_CHUNK = 2048


class GPT1Attention(plain.GPT1Attention):
    def forward(self, x: Tensor, mask: Any, all_tokens: Tensor | None = None, **kwargs: Any) -> Any:
        """If `x` has only the tokens that a head reads, `all_tokens` has those that they attend to."""
        if all_tokens is None:
            return super().forward(x, mask, **kwargs)
        heads, _ = self.attend(self.qkv_proj(all_tokens), mask, **kwargs)
        return self.out_proj(heads.index_select(1, mask.read_tokens)), None

    def attend(self, qkv: Tensor, mask: Any, cache: Cache | None = None, **kwargs: Any) -> tuple[Tensor, Tensor | None]:
        attend_in_rows = super().attend
        with without_cudnn(qkv):
            if not isinstance(mask, LongRow):
                return attend_in_rows(qkv, mask, cache, **kwargs)
            implementation = self.config._attn_implementation
            return mask.attend(qkv, lambda *args: attend_in_rows(*args, **kwargs)[0], implementation), None


class GPT1Block(plain.GPT1Block):
    attention_class = GPT1Attention
    norm_class = LayerNorm

    def forward(self, x: Tensor, mask: Any, **kwargs: Any) -> Tensor:
        attention = self.attention
        is_last = attention.layer_idx == attention.config.num_hidden_layers - 1
        read_tokens = mask.read_tokens if is_last and isinstance(mask, LongRow) else None
        if read_tokens is None and not torch.is_grad_enabled() and is_eager_cpu(x) and self.may_run_bare():
            return self.run_bare(x, lambda qkv: attention.attend(qkv, mask, **kwargs)[0])

        with fast_kernels(x, self.training, cast_together(self, x)):
            if read_tokens is None:
                return super().forward(x, mask, **kwargs)
            # Nothing reads the other tokens after the last block, so they stay as they are.
            states = super().forward(x.index_select(1, read_tokens), mask, all_tokens=x, **kwargs)
            return x.index_copy(1, read_tokens, states.to(x.dtype))

    def may_run_bare(self) -> bool:
        """Tell whether nobody could notice that the layers are not called."""
        parts = list(self.modules())
        is_as_built = [type(part).forward for part in parts] == _FORWARDS_OF_A_BLOCK
        return is_as_built and not any(part.training for part in parts) and are_unobserved(parts[1:])

    def run_bare(self, x: Tensor, attend: Callable[[Tensor], Tensor]) -> Tensor:
        """Compute the block from its weights, with few calls.

        The weights stream through a CPU's caches, so the Python code between two products runs cold.
        """
        heads = attend(_project(self.attention.qkv_proj, x))
        count = math.ceil(x.shape[:-1].numel() / _TOKENS_PER_CHUNK)
        if count == 1:
            return self._after_attention(x, heads)
        chunks = zip(x.flatten(0, -2).chunk(count), heads.flatten(0, -2).chunk(count), strict=True)
        return torch.cat([self._after_attention(*chunk) for chunk in chunks]).view_as(x)

    def _after_attention(self, x: Tensor, heads: Tensor) -> Tensor:
        mlp = self.mlp
        n = _normalize(self.attention_norm, x + _project(self.attention.out_proj, heads))
        inner = linear_with_gelu(n, mlp.up_proj.weight, mlp.up_proj.bias)
        return _normalize(self.mlp_norm, n + _project(mlp.down_proj, inner))


_PARTS_OF_A_BLOCK: list[type[nn.Module]] = [
    *(GPT1Block, GPT1Attention, nn.Linear, nn.Linear, plain.Dropout, LayerNorm),
    *(plain.GPT1MLP, nn.Linear, nn.Linear, LayerNorm, plain.Dropout),
]
_FORWARDS_OF_A_BLOCK = [part.forward for part in _PARTS_OF_A_BLOCK]  # A user may patch a class later.


def _project(layer: nn.Linear, x: Tensor) -> Tensor:
    return linear(x, layer.weight, layer.bias)


def _normalize(norm: nn.LayerNorm, x: Tensor) -> Tensor:
    return F.layer_norm(x, norm.normalized_shape, norm.weight, norm.bias, norm.eps)


class _EmbeddingDropout(plain.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        with fast_kernels(x, training=True):
            return super().forward(x)


class FastDecoder(plain.GPT1Model):
    """Takes a `Packing` as its attention mask too. It works out positions and masks on the host."""

    block_class = GPT1Block
    forward = replicas_own_hooks(plain.GPT1Model.forward)

    def __init__(self, config: GPT1Config) -> None:
        super().__init__(config)
        self.dropout = _EmbeddingDropout(config, "embedding_dropout")

    def lay_out(self, x: Tensor, mask: Any, position_ids: Tensor | None, cache: Cache | None) -> tuple[Any, Tensor]:
        if isinstance(mask, Packing):
            return mask.groups or additive_mask(text_mask(mask.mask_inputs), compute_dtype(x)), mask.positions
        if mask is not None and mask.ndim == 2:
            mask, position_ids = to_host(mask, position_ids)
        else:
            (position_ids,) = to_host(position_ids)
        mask, position_ids = super().lay_out(x, mask, position_ids, cache)
        return mask, send(position_ids, x.device)

    def default_positions(self, x: Tensor, mask: Tensor | None, cache: Cache | None) -> Tensor:
        if mask is None and cache is None:
            return torch.arange(x.shape[1], device=host_device(x))[None]
        return super().default_positions(x, mask, cache)

    def causal_mask(self, x: Tensor, mask: Tensor | None, documents: Tensor | None, cache: Cache | None) -> Any:
        """Build the usual masks here, because transformers would read values back from the GPU to build them."""
        rows, length = x.shape[:2]
        is_sdpa = self.config._attn_implementation == "sdpa"
        is_plainly_causal = cache is None and documents is None and getattr(self.config, "is_causal", True)
        if is_sdpa and is_plainly_causal and mask is None:
            return None  # Older releases of transformers would build a mask under torch.compile.
        if is_sdpa and is_plainly_causal and mask is not None and mask.ndim == 2 and is_eager(mask):
            is_real_key = send(mask.bool(), x.device)[:, None, None]
            return is_real_key.expand(rows, 1, length, length).tril()

        mask, documents = (each if each is None else send(each, x.device) for each in (mask, documents))
        return super().causal_mask(x, mask, documents, cache)
