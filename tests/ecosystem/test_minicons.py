import pytest
from minicons.scorer import IncrementalLMScorer

from modeling_gpt1 import surprisal
from modeling_gpt1.analysis import score

CONTEXTS, ENDINGS = ["the cat", "a very old dog"], ["sat on the mat", "didn't"]


def test_its_scores_equal_ours(base, language_model, tokenizer):
    scorer = IncrementalLMScorer(str(base))
    theirs = scorer.conditional_score(CONTEXTS, ENDINGS, reduction=lambda values: values.sum().item())
    assert theirs == pytest.approx(score(language_model, tokenizer, ENDINGS, CONTEXTS), abs=1e-4)
    for text, tokens in zip(ENDINGS, scorer.token_score(ENDINGS), strict=True):
        first, *rest = tokenizer.encode(text)
        (expected,) = score(language_model, tokenizer, [rest], [[first]], reduction="none")
        assert [value for _, value in tokens[1:]] == pytest.approx(expected, abs=1e-4)


def test_its_surprisals_equal_ours_after_the_first_token(base):
    (theirs,) = IncrementalLMScorer(str(base)).token_score(
        [text := "The old dog didn't sit."], surprisal=True, base_two=True
    )
    ours = surprisal([text], model=base, unit="token")["surprisal"]
    assert ours[1:].tolist() == pytest.approx([bits for _, bits in theirs[1:]], abs=1e-4)
