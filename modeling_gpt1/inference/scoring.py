"""Computes the log-probabilities of texts. A shared beginning runs through the model once."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from tqdm.auto import tqdm

from ..data.encoders import bare_ids, shared_length
from ..fast.packing import pack
from ..fast.plainness import is_plain
from ..integration.models import GPT1ForCausalLM
from ..integration.tokenizer import GPT1Tokenizer
from .running import evaluating, input_device

Text = str | Sequence[int]

_MOST_REQUESTS_IN_A_GROUP = 32
_MOST_TOKENS_IN_A_GROUP = 1024  # The cost of attention grows with the square of this.
_LOGITS_AT_ONCE = 128  # Each token's logits are as wide as the vocabulary.


class _Request(NamedTuple):
    """A text after its context. The last `text_length` of the ids are scored."""

    ids: list[int]
    text_length: int
    text_index: int


_PADDING = _Request(ids=[], text_length=0, text_index=-1)


def score(
    model: GPT1ForCausalLM,
    tokenizer: GPT1Tokenizer,
    texts: Sequence[Text],
    contexts: Sequence[Text] | str | None = None,
    *,
    reduction: Literal["sum", "mean", "none"] = "sum",
    batch_size: int = 16,
    progress: bool = False,
) -> list[Any]:
    """Return the natural log-probability of each text, given its context, without dropout.

    Only the text's own tokens count: no context token, and no end token. A text and its context are
    tokenized separately, so the text starts a new word. Without a context, a text follows one newline
    token, as a paragraph does. A context that is too long for the model loses its beginning.

    Args:
        texts: Strings or lists of ids. An empty one has the sum 0, and no mean.
        contexts: One for each text, or one string for all.
        reduction: The sum over a text's tokens, their mean, or (`none`) a list with a value for each.
        batch_size: Contexts in a batch. Texts that begin alike, context included, count as one.
        progress: Show a progress bar.
    """
    if reduction not in ("sum", "mean", "none") or batch_size < 1:
        raise ValueError("reduction must be 'sum', 'mean' or 'none', and batch_size at least 1.")
    if contexts is None or isinstance(contexts, str):
        contexts = [contexts or ""] * len(texts)
    text_ids = _to_ids(tokenizer, texts)
    context_ids = [ids or [tokenizer.newline_token_id] for ids in _to_ids(tokenizer, contexts)]
    requests = _make_requests(text_ids, context_ids, model.config.max_position_embeddings)
    if reduction == "mean" and [] in text_ids:
        raise ValueError(f"Text {text_ids.index([])} is empty, so it has no mean log-probability.")

    groups = sorted(_group_by_beginning(requests), key=lambda group: -len(group[0].ids))
    batches = [groups[start : start + batch_size] for start in range(0, len(groups), batch_size)]
    token_scores: list[list[float]] = [[] for _ in text_ids]
    with evaluating(model):
        for batch in tqdm(batches, desc="Scoring", leave=False, disable=None if progress else True):
            for text_index, values in _score_batch(model, batch).items():
                token_scores[text_index] = values

    if reduction == "sum":
        return [float(sum(values)) for values in token_scores]
    if reduction == "mean":
        return [sum(values) / len(values) for values in token_scores]
    return token_scores


def _to_ids(tokenizer: GPT1Tokenizer, texts: Sequence[Text]) -> list[list[int]]:
    """Tokenize the strings among the texts, each distinct one once."""
    if isinstance(texts, str):
        raise TypeError("Pass a list of texts, not one text.")
    distinct = list(dict.fromkeys(text for text in texts if isinstance(text, str)))
    ids_of = dict(zip(distinct, bare_ids(tokenizer, distinct), strict=True))
    return [ids_of[text] if isinstance(text, str) else [int(token) for token in text] for text in texts]


def _make_requests(texts: list[list[int]], contexts: list[list[int]], max_length: int) -> list[_Request]:
    """Put each text that is not empty after as much of its context as fits."""
    if len(contexts) != len(texts):
        raise ValueError(f"There are {len(texts)} texts and {len(contexts)} contexts.")
    requests = []
    for index, (text, context) in enumerate(zip(texts, contexts, strict=True)):
        if len(text) >= max_length:
            raise ValueError(
                f"Text {index} has {len(text)} tokens, and the model's context of {max_length} scores "
                f"{max_length - 1} at most. `gpt1 perplexity` scores a text of any length."
            )
        if text:
            ids = (context + text)[-max_length:]
            requests.append(_Request(ids, text_length=len(text), text_index=index))
    return requests


def _group_by_beginning(requests: list[_Request]) -> Iterator[list[_Request]]:
    """Yield groups whose requests share at least two tokens with the first. Sorting makes them adjacent."""
    group: list[_Request] = []
    group_tokens = 0
    for request in sorted(requests, key=lambda request: request.ids):
        shared = shared_length(group[0].ids, request.ids) if group else 0
        group_tokens += len(request.ids) - shared
        is_full = group_tokens > _MOST_TOKENS_IN_A_GROUP or len(group) == _MOST_REQUESTS_IN_A_GROUP
        if group and (shared < 2 or is_full):
            yield group
            group = []
            group_tokens = len(request.ids)
        group.append(request)
    if group:
        yield group


@torch.inference_mode()
def _score_batch(model: GPT1ForCausalLM, groups: list[list[_Request]]) -> dict[int, list[float]]:
    """Return the log-probability of each scored token, by the index of its text."""
    group_size = max(len(group) for group in groups)
    requests = []
    for group in groups:
        requests += group + [_PADDING] * (group_size - len(group))

    # The ids and both masks are (groups, group_size, length), like a batch of multiple-choice examples.
    shape = (len(groups), group_size, -1)
    rows = [torch.tensor(request.ids, dtype=torch.long) for request in requests]
    ids = pad_sequence(rows, batch_first=True).view(shape)
    lengths = torch.tensor([len(request.ids) for request in requests]).view(shape)
    text_lengths = [request.text_length for request in requests]
    text_starts = lengths - torch.tensor(text_lengths).view(shape)
    positions = torch.arange(ids.shape[-1])
    is_token = positions < lengths
    is_scored = is_token & (positions >= text_starts)

    # A token is predicted from the hidden state of the token before it, so a text's last token need not run.
    states, predictors = _hidden_states(model, ids[..., :-1], is_token[..., 1:], is_read=is_scored[..., 1:])
    values = _log_probabilities(model, states, predictors, targets=ids[is_scored])

    by_request = zip(requests, values.split(text_lengths), strict=True)
    return {request.text_index: part.tolist() for request, part in by_request if request is not _PADDING}


def _hidden_states(model: GPT1ForCausalLM, ids: Tensor, is_token: Tensor, is_read: Tensor) -> tuple[Tensor, Tensor]:
    """Return the last hidden states as (tokens, hidden_size), and the indices of those that are read."""
    backbone = model.get_decoder()
    device = input_device(model)
    packs = model.config.packing
    if packs is None:
        packs = is_plain(backbone, allows_lora=True)
    if packs and not model.config.lstm_size:
        packing, state_index = pack(model.config, ids, is_token, device)
        packing.read_only(state_index[is_read], device)
        packing = packing.to(device)
        outputs = backbone(packing.ids, packing, use_cache=False, return_dict=True)
    else:
        # The padding is on the right, so it needs no mask.
        outputs = backbone(ids.flatten(0, 1).to(device), use_cache=False, return_dict=True)
        state_index = torch.arange(ids.numel()).view_as(ids)
    return outputs.last_hidden_state.flatten(0, 1), state_index[is_read]


def _log_probabilities(model: Any, states: Tensor, predictors: Tensor, targets: Tensor) -> Tensor:
    """Return the log-probability of each target token after the state that `predictors` names for it."""
    output_layer = model.get_output_embeddings()
    predictors = predictors.to(states.device)
    targets = targets.to(states.device)
    parts = []
    for start in range(0, len(targets), _LOGITS_AT_ONCE):
        part = slice(start, start + _LOGITS_AT_ONCE)
        log_probabilities = output_layer(states[predictors[part]]).float().log_softmax(dim=-1)
        parts.append(log_probabilities.gather(-1, targets[part, None].to(log_probabilities.device)))
    return torch.cat(parts).flatten().cpu()
