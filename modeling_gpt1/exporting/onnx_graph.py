"""Writes a model as an ONNX graph that is packed, as ours is: no padding, and a question's context only once.

A traced graph could not pack, since the number of tokens depends on the ids.
"""

from pathlib import Path
from typing import Any

from ..model import architecture_gpt1 as classes
from .onnx_layers import BOOL, FLOAT, INT64, LOWEST, Layers, Value
from .smoothing import Smoothed


class _Writer(Layers):
    """Rows are (examples, choices, length), where a symmetric pair's two orders count as choices."""

    def other_order(self, ids: Value, positions: Value, last: Value) -> Value:
        """Each token's position in `<start> b <delim> a <extract>`. Attention goes by positions, so none moves."""
        g = self.g
        is_delimiter = g.Equal(ids, self.config.sep_token_id)
        delimiter = g.ReduceMax(g.Where(is_delimiter, positions, 0), [2])
        second = g.Sub(last, delimiter)
        moved = g.Where(g.Less(positions, delimiter), g.Add(positions, second), g.Sub(positions, delimiter))
        stays = g.Or(g.Equal(positions, 0), g.Equal(positions, last))
        return g.Where(stays, positions, g.Where(is_delimiter, second, moved))

    def decoder(self, ids: Value, real: Value, positions: Value, shared: Value | None) -> tuple[Value, Value]:
        """The states of the tokens that matter, and the one that stands for each place of the rows."""
        g, heads = self.g, self.config.num_attention_heads
        own = g.Reshape(real if shared is None else g.And(real, g.Not(shared)), [-1])
        index = g.Reshape(g.Max(g.Sub(g.CumSum(g.Cast(own, to=INT64), 0), 1), 0), g.Shape(real))
        if shared:
            index = g.Where(shared, g.Slice(index, [0], [1], [1]), index)
        kept, rows = g.Reshape(g.NonZero(own), [-1]), g.Flatten(index, axis=2)
        places = g.Flatten(positions, axis=2)
        mask = self.mask(g.Flatten(real, axis=2), places, places)

        def attend(attention: Any, qkv: Value) -> Value:
            qkv = g.Reshape(qkv, [0, 3, heads, -1])
            query, key, value = (
                g.Transpose(g.Gather(g.Gather(qkv, part, axis=1), rows), perm=order)
                for part, order in enumerate([(0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)])
            )
            weights = g.Softmax(g.Add(g.Mul(g.MatMul(query, key), attention.scaling), mask))
            mixed = g.Transpose(g.MatMul(weights, value), perm=(0, 2, 1, 3))
            return g.Gather(g.Reshape(mixed, [-1, self.config.hidden_size]), kept)

        ids, positions = (g.Gather(g.Reshape(each, [-1]), kept) for each in (ids, positions))
        return self.blocks(ids, positions, attend), index

    def logits(self) -> Value:
        g, model = self.g, self.model
        has_choices = isinstance(model, classes.GPT1ForMultipleChoice)
        ids, mask = (name if has_choices else g.Unsqueeze(name, [1]) for name in ("input_ids", "attention_mask"))
        positions, last = g.Max(g.Sub(g.CumSum(mask, 2), 1), 0), g.Sub(g.ReduceSum(mask, [2]), 1)
        real, shared = g.Cast(mask, to=BOOL), None
        if has_choices:  # what a choice has in common with the first, from the start
            marked = g.Where(real, ids, -1)
            differences = g.CumSum(g.Cast(g.Not(g.Equal(marked, g.Slice(marked, [0], [1], [1]))), to=INT64), 2)
            is_later = g.Greater(g.CumSum(g.Expand(1, g.Shape(last)), 1), 1)
            shared = g.And(g.Equal(differences, 0), is_later)
        elif isinstance(model, classes.GPT1ForSequenceClassification) and self.config.symmetric:
            positions = g.Concat(positions, self.other_order(g.Where(real, ids, -1), positions, last), axis=1)
            ids, real, last = (g.Concat(each, each, axis=1) for each in (ids, real, last))
        h, index = self.decoder(ids, real, positions, shared)

        if not isinstance(model, classes.GPT1TaskModel):
            layer = next(
                getattr(model, name) for name in ("classifier", "qa_outputs", "lm_head") if hasattr(model, name)
            )
            return g.Gather(self.linear(layer, h), g.Squeeze(index, [1]))
        is_extract, has_tokens = g.And(real, g.Equal(positions, last)), g.GreaterOrEqual(last, 0)
        extract = g.Where(has_tokens, g.Gather(h, g.ReduceMax(g.Where(is_extract, index, 0), [2], keepdims=0)), 0.0)
        if not has_choices:
            return self.linear(model.classifier, g.ReduceSum(extract, [1], keepdims=0))
        scores = g.Reshape(self.linear(model.classifier, g.Flatten(extract, axis=2)), g.Shape(last))
        return g.Squeeze(g.Where(has_tokens, scores, LOWEST), [2])


def write_onnx(model: Any, path: Path, smoothed: dict[str, Smoothed] | None) -> None:
    """With `smoothed`, the projections are int8. Its inputs are `input_ids` and `attention_mask`."""
    writer = _Writer(model, smoothed)
    writer.g.Identity(writer.logits(), name="logits")
    has_choices = isinstance(model, classes.GPT1ForMultipleChoice)
    rows: list[Any] = ["batch", *["choices"] * has_choices, "length"]
    kept = rows[:1] if isinstance(model, classes.GPT1TaskModel) else rows
    inputs = dict.fromkeys(("input_ids", "attention_mask"), (INT64, rows))
    writer.save(path, inputs, {"logits": (FLOAT, [*kept, "choices" if has_choices else "outputs"])})
