"""Log-probabilities of texts, with a shared beginning computed once."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from tqdm.auto import tqdm

from ..data.encoders import bare_ids, shared_length
from ..loading.models import evaluating
from ..model.architecture_gpt1 import GPT1ForCausalLM
from ..model.layout_gpt1 import Packing
from ..model.tokenization_gpt1 import GPT1Tokenizer

Text = str | Sequence[int]
_MOST_ROWS_IN_A_GROUP, _MOST_TOKENS_IN_A_GROUP = 32, 1024  # attention's cost grows with the square of the tokens
_LOGITS_AT_ONCE = 128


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
    """The natural log-probability of each text, given its context, without dropout.

    Every token of a text counts, and no other: no context token, and no end token. A text and its context are tokenized
    apart, so the text starts a new word. With no context, or an empty one, a text follows one newline token, as a
    paragraph does. A context too long for the model loses its beginning.

    Args:
        texts: Strings or lists of ids. An empty one has the sum 0, and no mean.
        contexts: One for each text, or one string for all.
        reduction: The sum over a text's tokens, their mean, or (`none`) a list with a value for each.
        batch_size: Contexts in one pass. Texts that begin alike, context included, count as one and share that part.
    """
    if reduction not in ("sum", "mean", "none") or batch_size < 1:
        raise ValueError("reduction must be 'sum', 'mean' or 'none', and batch_size at least 1.")
    endings = _to_ids(tokenizer, texts)
    beginnings = _to_ids(tokenizer, [contexts or ""] * len(texts) if isinstance(contexts, str | None) else contexts)
    if len(beginnings) != len(endings):
        raise ValueError(f"There are {len(endings)} texts and {len(beginnings)} contexts.")
    limit, newline = model.config.max_position_embeddings, tokenizer.newline_token_id
    for index, ids in enumerate(endings):
        if len(ids) >= limit:
            raise ValueError(
                f"Text {index} has {len(ids)} tokens, and the model's context of {limit} scores {limit - 1} at most. "
                "`gpt1 perplexity` scores a text of any length."
            )
        if not ids and reduction == "mean":
            raise ValueError(f"Text {index} is empty, so it has no mean log-probability.")
    rows = {i: ((beginnings[i] or [newline]) + ids)[-limit:] for i, ids in enumerate(endings) if ids}

    groups = sorted(_group(rows), key=lambda group: -len(rows[group[0]]))
    scores: list[list[float]] = [[] for _ in endings]
    with evaluating(model):
        for start in tqdm(
            range(0, len(groups), batch_size), "Scoring", leave=False, disable=None if progress else True
        ):
            batch = groups[start : start + batch_size]
            members = [index for group in batch for index in group]
            values = _score_batch(model, [[(rows[i], len(endings[i])) for i in group] for group in batch])
            for index, part in zip(members, values.split([len(endings[i]) for i in members]), strict=True):
                scores[index] = part.tolist()
    if reduction == "none":
        return scores
    return [float(sum(values)) / (len(values) if reduction == "mean" else 1) for values in scores]


def _to_ids(tokenizer: GPT1Tokenizer, texts: Sequence[Text]) -> list[list[int]]:
    if isinstance(texts, str):
        raise TypeError("Pass a list of texts, not one text.")
    distinct = list({text: None for text in texts if isinstance(text, str)})
    known = dict(zip(distinct, bare_ids(tokenizer, distinct), strict=True))
    return [known[text] if isinstance(text, str) else [int(token) for token in text] for text in texts]


def _group(rows: dict[int, list[int]]) -> Iterator[list[int]]:
    """Rows that share more than a first token with their group's first row, found as neighbours once sorted."""
    group: list[int] = []
    tokens = 0
    for index in sorted(rows, key=rows.__getitem__):
        shared = shared_length(rows[group[0]], rows[index]) if group else 0
        tokens += len(rows[index]) - shared
        if group and (shared < 2 or tokens > _MOST_TOKENS_IN_A_GROUP or len(group) == _MOST_ROWS_IN_A_GROUP):
            yield group
            group, tokens = [], len(rows[index])
        group.append(index)
    if group:
        yield group


@torch.inference_mode()
def _score_batch(model: GPT1ForCausalLM, groups: list[list[tuple[list[int], int]]]) -> Tensor:
    """The log-probabilities of each row's last so many tokens, one after another."""
    width = max(map(len, groups))
    rows = [row for group in groups for row in group + [([], 0)] * (width - len(group))]
    ids = pad_sequence([torch.tensor(row, dtype=torch.long) for row, _ in rows], batch_first=True)
    ids = ids.unflatten(0, (len(groups), width))
    lengths, counts = torch.tensor([(len(row), count) for row, count in rows]).T.view(2, -1, width, 1)
    places = torch.arange(ids.shape[-1])

    real, decoder = places < lengths, model.get_decoder()
    device = torch.device("cpu") if model.device.type == "meta" else model.device  # offloaded layers fetch their input
    if model.config.packing is False:
        hidden = decoder(ids.flatten(0, 1).to(device), real.flatten(0, 1), use_cache=False, return_dict=True)
        index = torch.arange(ids.numel()).view_as(ids)
    else:
        packing = Packing(model.config, real, ids, device)
        hidden = decoder(packing.pack(ids.flatten(0, 1).to(device)), packing, use_cache=False, return_dict=True)
        index = packing.index
    states, counted = hidden.last_hidden_state.flatten(0, 1), ((places >= lengths - counts) & real)[..., 1:]
    before, targets = index[..., :-1][counted].to(states.device), ids[..., 1:][counted].to(states.device)
    head, parts = model.get_output_embeddings(), []
    for tokens, target in zip(before.split(_LOGITS_AT_ONCE), targets.split(_LOGITS_AT_ONCE), strict=True):
        log_p = head(states[tokens]).float().log_softmax(dim=-1)
        parts.append(log_p.gather(-1, target[:, None].to(log_p.device)))
    return torch.cat(parts).flatten().cpu()
