"""What a machine with GPUs would bring, played by the CPU."""

import itertools
import weakref

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import _functions as transfers
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

HOST = torch.device("cpu")
_READS = {"item", "tolist", "numpy", "equal", "allclose", "__bool__", "__int__", "__float__", "__index__"}
_SIZED_BY_VALUES = {"nonzero", "argwhere", "unique", "unique_consecutive", "masked_select", "bincount"}
_FOLLOW_THE_FIRST = {"expand_as", "view_as", "tensor_split"}
_PROPERTIES = {"device": lambda at: at, "is_cpu": lambda at: at == HOST, "is_cuda": lambda at: at != HOST}


class FakeGPUs(TorchFunctionMode):
    """Within it a tensor can be on "cuda:0" or "cuda:1", though its values stay here.

    As CUDA does, it refuses to mix devices. `waits` lists the operations at which the host would wait for a GPU.
    """

    def __init__(self):
        super().__init__()
        self.places, self.waits = weakref.WeakKeyDictionary(), []

    def place(self, x):
        return x.device if x.is_meta else self.places.get(x.untyped_storage(), HOST)

    def put(self, x, device):
        if device != HOST:
            self.places[x.untyped_storage()] = torch.device("cuda", device.index or 0)
        return x

    def move(self, x, device, dtype, non_blocking):
        source, device = self.place(x), torch.device("cuda", device.index or 0) if device.type == "cuda" else device
        if source == device or device.type == "meta":
            return x.to(device if device.type == "meta" else HOST, dtype)
        if HOST in (source, device) and not non_blocking:
            self.waits.append(f"copy to {device}")
        assert not (device == HOST and non_blocking), "the host could read this copy before it has arrived"
        return self.put(x.to(HOST, dtype, copy=True), device)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__" and (answer := _PROPERTIES.get(getattr(func.__self__, "__name__", ""))):
            return answer(self.place(args[0]))
        if name == "cpu":
            return self.move(args[0], HOST, None, False)
        if name == "to":
            copy = kwargs.pop("copy", False)
            device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args[1:], **kwargs)
            if len(args) > 1 and isinstance(args[1], Tensor):
                device = self.place(args[1])
            moved = self.move(args[0], device or self.place(args[0]), dtype, non_blocking)
            return self.put(moved.clone(), self.place(moved)) if copy else moved
        if name in ("__set__", "_has_compatible_shallow_copy_type", "_parse_to", "device"):
            return func(*args, **kwargs)

        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        gpus = {self.place(x) for x in tensors} - {HOST}
        at_home = [x for x in tensors if self.place(x) == HOST and x.ndim]
        if name in ("__getitem__", "__setitem__") and self.place(args[0]) != HOST:
            indices = [x for x in tree_leaves(args[1]) if isinstance(x, Tensor)]
            self.waits += [name for x in indices if x.dtype == torch.bool or self.place(x) == HOST]
            at_home = [x for x in at_home if not any(x is index for index in indices)]
        if name not in _FOLLOW_THE_FIRST and (len(gpus) > 1 or (gpus and at_home)):
            raise RuntimeError(f"{name} expected one device, and got {[str(self.place(x)) for x in tensors]}")

        device = self.place(args[0]) if name in _FOLLOW_THE_FIRST else next(iter(gpus), HOST)
        if kwargs.get("device") is not None:
            device = torch.device(kwargs["device"])
            kwargs["device"] = HOST if device.type == "cuda" else device
        result = func(*args, **kwargs)
        if device.type == "cuda":
            if name in _READS | _SIZED_BY_VALUES or (name in ("tensor", "as_tensor", "new_tensor") and result.numel()):
                self.waits.append(name)
            tree_map_only(Tensor, lambda x: self.put(x, device), result)
        return result


def play_data_parallel(patch, count=2):
    """`nn.DataParallel` over `count` devices. Its scatter, replicate and gather stay torch's, but for the transfers."""

    def start(self, module):
        nn.Module.__init__(self)
        self.module, self.dim, self.device_ids = module, 0, list(range(count))
        self.output_device, self.src_device_obj = 0, HOST

    def broadcast(tensors, devices, detach=False):
        return [[(x.detach() if detach else x).clone() for x in tensors] for _ in devices]

    def run(self, replicas, inputs, kwargs):
        return [replica(*own, **named) for replica, own, named in zip(replicas, inputs, kwargs, strict=True)]

    patch.setattr(nn.DataParallel, "__init__", start)
    patch.setattr(nn.DataParallel, "parallel_apply", run)
    patch.setitem(nn.parallel.replicate.__globals__, "_broadcast_coalesced_reshape", broadcast)
    patch.setattr(transfers.Scatter, "apply", lambda devices, _, dim, x: x.chunk(len(devices), dim))
    patch.setattr(transfers.Gather, "apply", lambda _, dim, *parts: torch.cat(torch.atleast_1d(parts), dim))


def play_flash_attention(patch):
    """The `flash_attn` package, under transformers' own wrapper. Returns a list of each call's text lengths."""
    from transformers import modeling_flash_attention_utils as library

    calls = []

    def one_text(q, k, v, dropout_p, softmax_scale, causal):  # each (length, heads, head_dim)
        seen = q.new_ones(len(q), len(k), dtype=torch.bool).tril(len(k) - len(q) if causal else len(k))
        q, k, v = (x.transpose(0, 1) for x in (q, k, v))
        return F.scaled_dot_product_attention(q, k, v, seen, dropout_p, scale=softmax_scale).transpose(0, 1)

    def fixed(q, k, v, dropout_p=0.0, softmax_scale=None, causal=False):
        calls.append([q.shape[1]] * len(q))
        return torch.stack([one_text(*x, dropout_p, softmax_scale, causal) for x in zip(q, k, v, strict=True)])

    def variable(
        q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, dropout_p=0.0, softmax_scale=None, causal=False
    ):
        assert cu_seqlens_q.dtype == cu_seqlens_k.dtype == torch.int32
        assert cu_seqlens_q.device == cu_seqlens_k.device == q.device
        with torch._C.DisableTorchFunction():  # the kernel reads these on the GPU
            queries, keys = (
                [end - start for start, end in itertools.pairwise(x.tolist())] for x in (cu_seqlens_q, cu_seqlens_k)
            )
        assert (max_seqlen_q, max_seqlen_k) == (max(queries), max(keys))
        calls.append(queries)
        texts = zip(q.split(queries), k.split(keys), v.split(keys), strict=True)
        return torch.cat([one_text(*x, dropout_p, softmax_scale, causal) for x in texts])

    functions = (fixed, variable, None, library._pad_input, library._unpad_input)
    patch.setitem(library.FLASH_ATTENTION_COMPATIBILITY_MATRIX[2], "general_availability_check", lambda *_, **__: True)
    patch.setattr(library, "_lazy_imports", lambda *_, **__: functions)
    patch.setattr(library, "_loaded_implementation", None)
    return calls
