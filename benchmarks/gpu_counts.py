"""Counts, on a CPU, what decides a GPU's speed at a small batch: a step's operations, and an epoch's shapes."""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from modeling_gpt1.fast import devices

from .gpu_contenders import PEERS, make_model
from .gpu_imports import PlanningCollator
from .gpu_setup import FINETUNING_BATCH, TASKS, Result, Setup, collator, random_examples

# The width does not change which operations run, and a narrow model is quick on a CPU.
_NARROW = {"hidden_size": 8, "num_attention_heads": 1, "intermediate_size": 32, "vocab_size": 200}
_LAUNCH_NOTHING = ("_unsafe_view", "empty", "empty_like", "new_empty")


class _FusedAsOnGpu(TorchFunctionMode):
    """Makes dropout and attention one operation each. A CPU has no fused kernel for either with dropout."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func is F.dropout:
            return torch.native_dropout(args[0], kwargs["p"], kwargs["training"])[0]
        if func is F.scaled_dot_product_attention:
            kwargs["dropout_p"] = 0.0
        return func(*args, **kwargs)


class _Counter(TorchDispatchMode):
    """Counts the operations that do work, which leaves out views and allocations."""

    operations = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not func.is_view and func.overloadpacket.__name__ not in _LAUNCH_NOTHING:
            self.operations += 1
        return func(*args, **(kwargs or {}))


def count_operations(setup: Setup, workload: str) -> Result:
    """Count the operations of each contender's forward and backward pass in bfloat16, on the GPU's code path."""
    config = setup.config(**_NARROW)
    examples = random_examples(workload, config, FINETUNING_BATCH)
    collate = collator(workload, config)
    batches = dict.fromkeys([*PEERS, "ours"], collate(examples))
    planned = PlanningCollator(collate, make_model("ours", workload, config))(examples)
    if "plan" in planned:
        batches["ours_in_a_graph"] = {"plan": planned["plan"], "labels": planned["labels"]}

    counts = {}
    for contender, batch in batches.items():
        model = make_model(contender, workload, config).train()
        with patch.object(devices, "HOST_TYPE", "none"), _FusedAsOnGpu(), _Counter() as counter:
            with torch.autocast("cpu", torch.bfloat16):
                loss = model(**batch)["loss"]
            loss.backward()
        counts[contender] = counter.operations
    return counts


def count_shapes(setup: Setup, workload: str, max_batches: int) -> Result:
    """Count the distinct shapes of an epoch's batches, padded as usual and as planned for graphs."""
    config = setup.config(**_NARROW)
    rows = min(TASKS[workload].training_rows, max_batches * FINETUNING_BATCH)
    examples = random_examples(workload, config, rows)
    collate = PlanningCollator(collator(workload, config), make_model("ours", workload, config))
    batches = [collate(examples[start : start + FINETUNING_BATCH]) for start in range(0, rows, FINETUNING_BATCH)]
    plans = [batch["plan"] for batch in batches if "plan" in batch]
    return {
        "batches": len(batches),
        "padded_shapes": len({batch["input_ids"].shape for batch in batches}),
        "planned_batches": len(plans),
        "planned_shapes": len({plan.shape for plan in plans}),
        "share_of_padding": 1 - sum(plan.tokens for plan in plans) / sum(plan.slots for plan in plans)
        if plans
        else None,
    }
