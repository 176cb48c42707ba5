import pytest
from minicons.scorer import IncrementalLMScorer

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
