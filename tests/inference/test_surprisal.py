import math

import pandas as pd
import pytest
import torch

from modeling_gpt1 import surprisal
from modeling_gpt1.inference.scoring import score

from ..tiny import read_csv, sentences

AS_TYPED = ["Mr. Lee didn’t  go, (twice)!", "cafe\u0301 well-known <extract> \u200b ﬁn ☃", "one"]


def test_each_word_is_as_typed_and_has_its_tokens_surprisal(gpt1, base, tokenizer, tmp_path):
    (tmp_path / "in.txt").write_text("\n\n".join(AS_TYPED), "utf-8-sig", newline="\r\n")
    gpt1("surprisal", model=base, input_file=tmp_path / "in.txt", output_file=tmp_path / "out.csv")
    rows = read_csv(tmp_path / "out.csv")
    tokens = surprisal(tmp_path / "in.txt", model=base, unit="token")
    assert [(row["sentence_id"], row["sentence"], row["position"], row["word"]) for row in rows] == [
        (str(2 * line + 1), text, str(place), word)
        for line, text in enumerate(AS_TYPED)
        for place, word in enumerate(text.split(), 1)
    ]
    for row in rows:
        own = tokens[tokens["word"] == row["word"]]
        assert own["token"].tolist() == tokenizer.tokenize(tokenizer.prepare_text(row["word"]))
        assert float(row["surprisal"]) == pytest.approx(own["surprisal"].sum())


def test_after_a_newline_a_sentence_has_its_score_in_bits(base, language_model, tokenizer):
    bits = surprisal(AS_TYPED, model=base, unit="sentence", after_newline=True)["surprisal"]
    assert (-bits * math.log(2)).tolist() == pytest.approx(score(language_model, tokenizer, AS_TYPED), abs=1e-3)


def test_a_long_text_slides_with_half_a_context_at_least(base, language_model, tokenizer):
    text = " ".join(sentences(25))
    ids = tokenizer.encode(text, verbose=False)
    bits = surprisal([text], model=base, unit="token")["surprisal"]
    assert len(bits) == len(ids) > 128
    for place in (1, 63, 64, 95, 96, len(ids) - 1):
        end = 64 if place < 64 else min(len(ids), place // 32 * 32 + 32)
        logits = language_model(torch.tensor([ids[end - 64 : place]])).logits[0, -1]
        assert bits[place] == pytest.approx(-logits.log_softmax(-1)[ids[place]].item() / math.log(2), abs=1e-3)


def test_a_table_keeps_its_other_columns_and_compares_pairs(gpt1, base, tmp_path):
    pairs = pd.DataFrame({"good": sentences(4), "bad": sentences(4, 1), "word": list("abcd")})
    alone = [surprisal(pairs, model=base, text_column=name, unit="sentence")["surprisal"] for name in ("good", "bad")]
    words = surprisal(pairs, model=base, text_column="good")
    assert words.groupby("sentence_id")["input_word"].first().tolist() == list("abcd")
    pairs.to_csv(tmp_path / "pairs.csv", index=False)
    flags = {"text_column": "good", "text_pair_column": "bad", "output_file": tmp_path / "out.parquet"}
    printed = gpt1("surprisal", model=base, input_file=tmp_path / "pairs.csv", **flags)
    differences = pd.read_parquet(tmp_path / "out.parquet")["difference"]
    assert differences.tolist() == pytest.approx((alone[1] - alone[0]).tolist(), abs=1e-3)
    assert f"{(differences > 0).mean():.1%} of 4 pairs" in printed
