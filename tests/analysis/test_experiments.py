"""`reproduce`, `ablate` and `transfer`."""

import pytest
from matplotlib.figure import Figure

from modeling_gpt1 import GPT1ForCausalLM

from ..tiny import make, read_json


@pytest.fixture(autouse=True)
def _draw_only_the_reports(monkeypatch, tmp_path):
    """Each run's own pictures take longer than its training, and other tests draw them."""
    savefig = Figure.savefig

    def save(figure, path):
        if path.parent == tmp_path:
            savefig(figure, path)
        else:
            path.touch()

    monkeypatch.setattr(Figure, "savefig", save)


@pytest.fixture
def flags(base, data_dir, tmp_path):
    return {"model": base, "data_dir": data_dir, "output_dir": tmp_path, "num_train_epochs": 1}


def settings_of(folder):
    return read_json(folder / "run.json")["settings"]


def test_reproduce_names_each_split_and_skips_what_is_finished(gpt1, flags, tmp_path):
    gpt1("finetune", task="rte", **{**flags, "output_dir": tmp_path / "rte"})
    written = (tmp_path / "rte" / "model.safetensors").stat().st_mtime_ns
    table = gpt1("reproduce", tasks=["rte", "stsb", "race"], **flags)
    assert (tmp_path / "rte" / "model.safetensors").stat().st_mtime_ns == written
    assert "They are rte (validation), stsb (test)." in table

    rows = read_json(tmp_path / "results.json")
    assert [row["task"] for row in rows] == ["rte", "stsb", "race", "race middle", "race high"]
    assert rows[1]["score"] == 100 * read_json(tmp_path / "stsb" / "all_results.json")["test_pearson"]
    assert (tmp_path / "results.png").exists()


def test_the_ablations_and_the_sweep_share_the_full_run(gpt1, flags, tokenizer, tmp_path):
    make(GPT1ForCausalLM, vocab_size=len(tokenizer), lstm_size=8).save_pretrained(tmp_path / "lstm")
    tokenizer.save_pretrained(tmp_path / "lstm")
    gpt1("ablate", tasks=["rte"], lstm_model=tmp_path / "lstm", **flags)
    ablations = read_json(tmp_path / "ablations.json")
    assert [row["paper (test)"] for row in ablations] == [56.0, 54.4, 53.8, None, 54.6]
    assert settings_of(tmp_path / "rte-no_auxiliary_loss")["lm_loss_weight"] == 0
    assert settings_of(tmp_path / "rte-no_pretraining")["from_scratch"]
    assert settings_of(tmp_path / "rte-frozen")["freeze_backbone"]
    assert settings_of(tmp_path / "rte-lstm")["lstm_size"] == 8

    gpt1("transfer", tasks=["rte"], **flags)
    sweep = read_json(tmp_path / "transfer.json")
    assert [row["blocks"] for row in sweep] == [0, 1, 2]
    assert sweep[-1]["score"] == ablations[0]["score"]
    assert not (tmp_path / "rte-2_blocks").exists()
    assert (tmp_path / "transfer.png").exists()


def test_seeds_give_a_mean_with_its_spread_and_sampling_error(gpt1, flags, tmp_path):
    assert "spread of seeds" in gpt1("reproduce", tasks=["stsb"], seeds=[1, 2], **flags)
    first = 100 * read_json(tmp_path / "stsb/seed-1/all_results.json")["test_pearson"]
    second = 100 * read_json(tmp_path / "stsb/seed-2/all_results.json")["test_pearson"]
    (row,) = read_json(tmp_path / "results.json")
    assert row["score"] == pytest.approx((first + second) / 2)
    assert row["spread of seeds"] == pytest.approx(abs(first - second) / 2**0.5)
    assert 5 < row["standard error"] < 40


def test_an_intermediate_task_adds_a_run_from_its_model(gpt1, flags, tmp_path):
    gpt1("reproduce", tasks=["rte"], intermediate_task="mnli", **flags)
    assert [row["variant"] for row in read_json(tmp_path / "results.json")] == [None, "after mnli"]

    # A run from any other weights, or with any other setting, would be refused in this folder.
    by_hand = {**flags, "model": tmp_path / "mnli", "output_dir": tmp_path / "rte-after_mnli"}
    gpt1("finetune", task="rte", **by_hand)
    assert "already finished" in gpt1.printed.err
