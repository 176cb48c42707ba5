import pytest

from modeling_gpt1.data.splitting import SplitRule

TEXTS = [f"text {index % 45}" for index in range(50)]
CLASSES = [2 if index in (7, 8) else index % 45 % 2 for index in range(50)]


@pytest.mark.parametrize(
    ("rule", "rows"),
    [
        (SplitRule(), {1, 7, 14, 40, 46}),
        (SplitRule(groups_repeats=False), {1, 7, 14, 17, 40}),
        (SplitRule(groups_repeats=False, covers_every_class=False), {1, 6, 14, 17, 40}),
    ],
)
def test_a_seed_holds_out_the_rows_that_stored_runs_resume_on(rule, rows):
    assert rule.held_out(TEXTS, CLASSES, seed=42) == rows
