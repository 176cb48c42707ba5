"""Texts on which two spellings of the tokenizer's rules are most likely to differ."""

import json
import random

from ..tiny import ROOT

_CHARACTERS = "''''``....::<>=#&«¿·§%$£€\"\"-~/|!?,()_*😀©°²   \n\t\u00a013059aAsSDdmxIΣéİ"
_WORDS = """Mr Dr Ph.D e.g a.m p.m US$ C$ km mph kg GB °F em cause re ll ve n't nt doin ol can not gon na he she it
i y all could do ... U.S well 12 pm &amp; ’ — … word Word"""


def hard_texts(count):
    """Return the tokenizer's own edge cases, then `count` random strings of the pieces that its rules name."""
    lines = (ROOT / "tests/model/edge_cases.jsonl").read_text(encoding="utf-8").splitlines()
    texts = [json.loads(line)["text"] for line in lines]
    texts += ["", "a <pad> or <extract> in a text", "<unk>", "=" * 80, "°F."]

    rng = random.Random(0)
    pieces = [*_CHARACTERS, *_WORDS.split()]
    for _ in range(count):
        texts.append("".join(rng.choices(pieces, k=rng.randint(1, 8))))
    return texts


def hard_id_rows(tokenizer, count):
    """Return rows of ids with many quotes, whose spaces depend on the quotes before them."""
    ids = tokenizer.encode('" " " " ( \n . - a the ! $ )', add_special_tokens=False)
    ids += [tokenizer.bos_token_id, tokenizer.unk_token_id]
    rng = random.Random(0)
    return [rng.choices(ids, k=rng.randint(1, 12)) for _ in range(count)]
