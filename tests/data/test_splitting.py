import pytest

from modeling_gpt1.data.splitting import draw_held_out

TEXTS = [f"text {index % 45}" for index in range(50)]
CLASSES = [2 if index in (7, 8) else index % 45 % 2 for index in range(50)]


@pytest.mark.parametrize(
    ("texts", "covers_every_class", "rows"),
    [(TEXTS, True, [1, 7, 14, 40, 46]), (range(50), True, [1, 7, 14, 17, 40]), (range(50), False, [1, 6, 14, 17, 40])],
)
def test_a_seed_holds_out_the_rows_that_older_runs_resume_on(texts, covers_every_class, rows):
    assert draw_held_out(texts, CLASSES, 42, covers_every_class) == rows
