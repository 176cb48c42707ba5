"""Writes a task head's forward pass as an ONNX graph, from `input_ids` and `attention_mask` to `logits`.

The graph packs its batch as the PyTorch model does: it skips padding, and computes a context once for all
the choices. A traced graph could not, since the number of tokens depends on the ids.
"""

from pathlib import Path
from typing import Any, NamedTuple

from ..integration.models import (
    GPT1ForMultipleChoice,
    GPT1ForQuestionAnswering,
    GPT1ForSequenceClassification,
    GPT1TaskModel,
)
from ..integration.tokenizer import GPT1Tokenizer
from .onnx_builder import BOOL, FLOAT, INT64, TensorType, Value
from .onnx_layers import LOWEST_FLOAT, LayerWriter
from .smoothing import SmoothedLinear


def write_onnx_head(model: Any, tokenizer: GPT1Tokenizer, path: Path, smoothed: dict[str, SmoothedLinear]) -> None:
    """Write the graph to `path`. The linear layers in `smoothed` are quantized to int8."""
    if isinstance(model, GPT1ForMultipleChoice):
        input_type = TensorType(INT64, ["batch_size", "num_choices", "sequence_length"])
        output_type = TensorType(FLOAT, ["batch_size", "num_choices"])
    elif isinstance(model, GPT1TaskModel):
        input_type = TensorType(INT64, ["batch_size", "sequence_length"])
        output_type = TensorType(FLOAT, ["batch_size", "outputs"])
    else:
        input_type = TensorType(INT64, ["batch_size", "sequence_length"])
        output_type = TensorType(FLOAT, ["batch_size", "sequence_length", "outputs"])

    writer = _HeadWriter(model, smoothed)
    writer.op.Identity(writer.logits(tokenizer), name="logits")
    writer.op.save(
        path,
        inputs={"input_ids": input_type, "attention_mask": input_type},
        outputs={"logits": output_type},
    )


class _Batch(NamedTuple):
    """A padded batch as (examples, rows, length), with a row for each choice or order of an example."""

    ids: Value
    is_real: Value  # It is false for padding.
    positions: Value
    last_position: Value  # (examples, rows, 1), and -1 for a row that is all padding


class _HeadWriter(LayerWriter):
    def logits(self, tokenizer: GPT1Tokenizer) -> Value:
        """Append the whole model to the graph."""
        batch = self._read_inputs()
        if isinstance(self.model, GPT1TaskModel) and tokenizer.task_tokens:
            batch = self._end_full_rows(batch, tokenizer)
        is_shared = None
        if isinstance(self.model, GPT1ForMultipleChoice):
            is_shared = self._shared_prefixes(batch)
        elif isinstance(self.model, GPT1ForSequenceClassification) and self.config.symmetric:
            batch = self._in_both_orders(batch)

        hidden, packed_index = self._packed_backbone(batch, is_shared)

        if isinstance(self.model, GPT1TaskModel):
            return self._logits_of_extract_tokens(batch, hidden, packed_index)
        if isinstance(self.model, GPT1ForQuestionAnswering) and self.config.no_answer_at_start:
            packed_index = self._point_start_at_extract(batch, packed_index)
        return self._logits_of_all_tokens(hidden, packed_index)

    def _read_inputs(self) -> _Batch:
        op = self.op
        ids = "input_ids"
        mask = "attention_mask"
        if not isinstance(self.model, GPT1ForMultipleChoice):
            ids = op.Unsqueeze(ids, [1])
            mask = op.Unsqueeze(mask, [1])
        positions = self.running_index(mask, axis=2)
        last_position = op.Sub(op.ReduceSum(mask, [2]), 1)
        return _Batch(ids, op.Cast(mask, to=BOOL), positions, last_position)

    def _end_full_rows(self, batch: _Batch, tokenizer: GPT1Tokenizer) -> _Batch:
        """End each row of full length with `<extract>` or the cue, which Transformers.js cuts off a long text."""
        op = self.op
        max_length = min(tokenizer.model_max_length, self.config.max_position_embeddings)
        is_full = op.Equal(batch.last_position, max_length - 1)
        sample = tokenizer("a")
        closing_ids = sample["input_ids"][sample.sequence_ids().index(0) + 1 :]
        ids = batch.ids
        for position, token_id in enumerate(closing_ids, start=max_length - len(closing_ids)):
            ids = op.Where(op.And(is_full, op.Equal(batch.positions, position)), token_id, ids)
        return batch._replace(ids=ids)

    def _shared_prefixes(self, batch: _Batch) -> Value:
        """Mark the tokens at the start of each later choice that equal those of the first choice."""
        op = self.op
        ids = op.Where(batch.is_real, batch.ids, -1)
        first_choice = op.Slice(ids, [0], [1], [1])
        differs = op.Not(op.Equal(ids, first_choice))
        differences_so_far = op.CumSum(op.Cast(differs, to=INT64), 2)

        choice_number = op.CumSum(op.Expand(1, op.Shape(batch.last_position)), 1)
        is_later_choice = op.Greater(choice_number, 1)
        return op.And(op.Equal(differences_so_far, 0), is_later_choice)

    def _in_both_orders(self, batch: _Batch) -> _Batch:
        """Add a row for each pair with its texts swapped. Only the positions differ: no token moves."""
        op = self.op
        positions = op.Concat(batch.positions, self._swapped_positions(batch), axis=1)
        return _Batch(
            ids=op.Concat(batch.ids, batch.ids, axis=1),
            is_real=op.Concat(batch.is_real, batch.is_real, axis=1),
            positions=positions,
            last_position=op.Concat(batch.last_position, batch.last_position, axis=1),
        )

    def _swapped_positions(self, batch: _Batch) -> Value:
        """Return the positions that turn `<start> a <delim> b <extract>` into `<start> b <delim> a ...`."""
        op = self.op
        positions = batch.positions
        is_delimiter = op.Equal(op.Where(batch.is_real, batch.ids, -1), self.config.sep_token_id)
        old_delimiter = op.ReduceMax(op.Where(is_delimiter, positions, 0), [2])
        new_delimiter = op.Sub(batch.last_position, old_delimiter)

        is_in_first_text = op.Less(positions, old_delimiter)
        moved_later = op.Add(positions, new_delimiter)
        moved_earlier = op.Sub(positions, old_delimiter)
        moved = op.Where(is_in_first_text, moved_later, moved_earlier)
        is_at_an_end = op.Or(op.Equal(positions, 0), op.Equal(positions, batch.last_position))
        moved = op.Where(is_delimiter, new_delimiter, moved)
        return op.Where(is_at_an_end, positions, moved)

    def _packed_backbone(self, batch: _Batch, is_shared: Value | None) -> tuple[Value, Value]:
        """Run the backbone on the tokens that are neither padding nor shared.

        Returns:
            The hidden states, (tokens, hidden_size), and each padded place's index into them.
        """
        op = self.op
        is_computed = batch.is_real
        if is_shared is not None:
            is_computed = op.And(is_computed, op.Not(is_shared))
        is_computed = op.Reshape(is_computed, [-1])

        packed_index = self.running_index(op.Cast(is_computed, to=INT64), axis=0)
        packed_index = op.Reshape(packed_index, op.Shape(batch.is_real))
        if is_shared is not None:
            index_in_first_choice = op.Slice(packed_index, [0], [1], [1])
            packed_index = op.Where(is_shared, index_in_first_choice, packed_index)

        # Attention alone needs padded rows. Gathering `to_packed` packs them, and `to_padded` unpacks them.
        to_packed = op.Reshape(op.NonZero(is_computed), [-1])  # (tokens,)
        to_padded = op.Flatten(packed_index, axis=2)  # (examples * rows, length)
        row_positions = op.Flatten(batch.positions, axis=2)
        mask = self.causal_mask(op.Flatten(batch.is_real, axis=2), row_positions, row_positions)

        def unpack(qkv: Value, part: int) -> Value:
            """Return the queries, keys or values as (examples * rows, length, heads, head_dim)."""
            return op.Gather(op.Gather(qkv, part, axis=1), to_padded)

        def attend(attention: Any, qkv: Value) -> Value:
            qkv = op.Reshape(qkv, [0, 3, self.config.num_attention_heads, -1])
            query = op.Transpose(unpack(qkv, 0), perm=(0, 2, 1, 3))
            key_transposed = op.Transpose(unpack(qkv, 1), perm=(0, 2, 3, 1))
            value = op.Transpose(unpack(qkv, 2), perm=(0, 2, 1, 3))
            scores = op.Mul(op.MatMul(query, key_transposed), attention.scaling)
            weights = op.Softmax(op.Add(scores, mask))
            attended = op.Transpose(op.MatMul(weights, value), perm=(0, 2, 1, 3))
            return op.Gather(op.Reshape(attended, [-1, self.config.hidden_size]), to_packed)

        ids = op.Gather(op.Reshape(batch.ids, [-1]), to_packed)
        positions = op.Gather(op.Reshape(batch.positions, [-1]), to_packed)
        return self.backbone(ids, positions, attend), packed_index

    def _point_start_at_extract(self, batch: _Batch, packed_index: Value) -> Value:
        """Give `<start>` the state of `<extract>`, whose score means "no answer", in each row that has both."""
        op = self.op
        is_at_start = op.Equal(batch.positions, 0)  # Padding on the left has this position too.
        is_at_end = op.Equal(batch.positions, batch.last_position)
        real_ids = op.Where(batch.is_real, batch.ids, -1)
        first_id = op.ReduceMax(op.Where(is_at_start, real_ids, -1), [2])  # (examples, 1, 1)
        last_id = op.ReduceMax(op.Where(is_at_end, real_ids, -1), [2])

        has_start = op.Equal(first_id, self.config.bos_token_id)
        matches = op.Equal(last_id, self.config.eos_token_id)  # The config may list several end tokens.
        has_extract = op.Cast(op.ReduceMax(op.Cast(matches, to=INT64), [2]), to=BOOL)
        extract_index = op.ReduceMax(packed_index, [2])
        return op.Where(op.And(is_at_start, op.And(has_start, has_extract)), extract_index, packed_index)

    def _logits_of_all_tokens(self, hidden: Value, packed_index: Value) -> Value:
        if isinstance(self.model, GPT1ForQuestionAnswering):
            output_layer = self.model.qa_outputs
        else:
            output_layer = self.model.classifier
        logits = self.linear(output_layer, hidden)
        return self.op.Gather(logits, self.op.Squeeze(packed_index, [1]))

    def _logits_of_extract_tokens(self, batch: _Batch, hidden: Value, packed_index: Value) -> Value:
        op = self.op
        is_extract = op.And(batch.is_real, op.Equal(batch.positions, batch.last_position))
        has_tokens = op.GreaterOrEqual(batch.last_position, 0)
        extract_index = op.ReduceMax(op.Where(is_extract, packed_index, 0), [2], keepdims=0)
        extracted = op.Gather(hidden, extract_index)  # (examples, rows, hidden_size)
        extracted = op.Where(has_tokens, extracted, 0.0)

        if not isinstance(self.model, GPT1ForMultipleChoice):
            # A symmetric head adds the states of a pair's two orders. Any other has one row.
            return self.linear(self.model.classifier, op.ReduceSum(extracted, [1], keepdims=0))
        scores = self.linear(self.model.classifier, op.Flatten(extracted, axis=2))
        scores = op.Reshape(scores, op.Shape(batch.last_position))
        # A choice with no tokens is a missing one, and must never win.
        return op.Squeeze(op.Where(has_tokens, scores, LOWEST_FLOAT), [2])
