import re

import pytest
from huggingface_hub import ModelCard

from modeling_gpt1 import (
    GPT1ForCausalLM,
    GPT1ForMultipleChoice,
    GPT1ForQuestionAnswering,
    GPT1ForSequenceClassification,
    GPT1ForTokenClassification,
    GPT1Model,
)
from modeling_gpt1.data.transformations import TRANSFORMATIONS, Transformation
from modeling_gpt1.hub.card import is_generated, make_card
from modeling_gpt1.support.files import write_json

from ..tiny import read_json


def test_the_card_has_the_runs_own_settings_and_scores(run_folder):
    record = read_json(run_folder / "run.json")
    write_json(run_folder / "run.json", record | {"base_model": "user/base", "dataset": "user/remarks"})
    card = ModelCard(make_card(run_folder, "user/tiny"))
    expected = {
        "library_name": "transformers",
        "pipeline_tag": "text-classification",
        "license": "mit",
        "base_model": "user/base",
        "datasets": ["user/remarks"],
    }
    assert card.data.to_dict().items() >= expected.items()
    (accuracy,) = (result for result in card.data.eval_results if result.metric_type == "accuracy")
    assert accuracy.metric_value == round(read_json(run_folder / "all_results.json")["eval_accuracy"], 4)
    unpadded = re.sub(" +", " ", card.text)
    for part in (
        "| `learning_rate` | 5e-05 |",
        "| `recipe` | auto |",
        "64 tokens at most",
        "validation scores come from",
    ):
        assert part in unpadded


def test_a_card_holds_no_local_path(classifier):
    assert "pytest-" not in make_card(classifier, "user/tiny")


def test_label_names_stay_text(run_folder):
    names = ["a\n---\nlicense: other\n# b", "<script>|`[c](d)`*", "1e3"]
    config = read_json(run_folder / "config.json")
    config["id2label"] = dict(enumerate(names))
    write_json(run_folder / "config.json", config)
    card = ModelCard(make_card(run_folder, "user/tiny"))
    listed = re.findall(r"^- \d: (.*)$", card.text, re.MULTILINE)
    assert card.data.license == "mit"
    assert not set("".join(listed)) & set("<|`[*")
    assert [re.sub(r"&#(\d+);", lambda match: chr(int(match[1])), name) for name in listed] == names


def test_any_edit_makes_a_card_the_users(base):
    card = make_card(base, "user/tiny")
    assert is_generated(card)
    assert not is_generated(card.replace("mit", "other"))
    assert not is_generated(card + "Thanks.")


def test_a_card_that_an_earlier_release_wrote_still_counts_as_generated():
    assert is_generated("# tiny\n\n<!-- gpt1 upload rewrites this card unless you edit it. da0f266deed7 -->\n")


@pytest.mark.parametrize(
    ("model_class", "settings", "printed"),
    [
        (GPT1Model, {}, "[[["),
        (GPT1ForCausalLM, {}, "generated_text"),
        (GPT1ForSequenceClassification, {}, "LABEL_"),
        (GPT1ForSequenceClassification, {"symmetric": True, "num_labels": 1}, "score"),
        (GPT1ForMultipleChoice, {}, "tensor"),
        (GPT1ForTokenClassification, {}, "entity"),
        (GPT1ForQuestionAnswering, {}, "\n"),
    ],
)
def test_the_snippet_runs(gpt1, hub, base, framing, tmp_path, capsys, model_class, settings, printed):
    for part in (model_class.from_pretrained(base, **settings), framing):
        part.save_pretrained(tmp_path / "model")
    gpt1("upload", tmp_path / "model", repo_id="user/tiny", revision="draft")
    card = hub.repos["user/tiny"].files("draft")["README.md"].decode()
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], {})
    assert printed in capsys.readouterr().out


@pytest.mark.parametrize(
    ("new_roles", "shown"),
    [
        (("question", "text"), '{"text": "How was the day?", "text_pair": "It was a fine day."}'),
        (("question", "text", "text_pair"), "gpt1.predict("),
    ],
)
def test_the_snippet_follows_a_new_transformation(gpt1, hub, base, framing, tmp_path, monkeypatch, new_roles, shown):
    class New(Transformation):
        name = "new"
        roles = new_roles

    monkeypatch.setitem(TRANSFORMATIONS, "new", New())
    for part in (GPT1ForSequenceClassification.from_pretrained(base, transform="new"), framing):
        part.save_pretrained(tmp_path / "model")
    gpt1("upload", tmp_path / "model", repo_id="user/tiny")
    card = hub.repos["user/tiny"].files()["README.md"].decode()
    assert shown in card
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], {})


def test_the_card_names_its_sources_and_gives_the_baselines_and_a_way_to_pin(classifier):
    card = re.sub(" +", " ", make_card(classifier, "user/tiny"))
    results = read_json(classifier / "all_results.json")
    names = ("eval_macro_f1", "eval_macro_f1_stderr", "eval_tfidf_macro_f1", "eval_majority_macro_f1")
    row = " | ".join(str(round(results[name], 4)) for name in names)
    for part in ("`modeling_gpt1`", "Generative Pre-Training", f"| macro_f1 | {row} |", 'revision="COMMIT"'):
        assert part in card
