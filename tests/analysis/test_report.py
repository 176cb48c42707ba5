import pytest

from modeling_gpt1.analysis.report import markdown_table


def cells(line):
    return [cell.strip() for cell in line.removeprefix("| ").removesuffix(" |").split(" | ")]


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("1e3", "1e3"),
        ("007", "007"),
        ("macro_f1", "macro_f1"),
        ("a|b", r"a\|b"),
        ("<b>", r"\<b>"),
        ("__init__", r"\_\_init\_\_"),
        ("&lt;", r"\&lt;"),
        ("two\nlines", "two lines"),
    ],
)
def test_a_users_text_stays_text_in_a_cell_and_in_a_heading(text, written):
    heading, _, row = markdown_table([{text: text}]).splitlines()
    assert cells(heading) == cells(row) == [written]


def test_floats_have_one_decimal_and_an_empty_column_is_left_out():
    rows = [{"score": 12.345, "runs": 3, "range": None}, {"score": 50.0, "runs": None, "range": None}]
    heading, _, *lines = markdown_table(rows).splitlines()
    assert cells(heading) == ["score", "runs"]
    assert [cells(line) for line in lines] == [["12.3", "3"], ["50.0", ""]]
