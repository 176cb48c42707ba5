import pytest
import torch
from huggingface_hub import constants, upload_file
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    pipeline,
)

import modeling_gpt1
from modeling_gpt1.integration.saving import MODEL_CODE, TOKENIZER_CODE, code_files
from modeling_gpt1.training import GPT1Trainer

from ..tiny import tickets, weights, write_csv
from .server import TOKEN

REPO = "user/tiny"
CODE = {path.name for path in code_files(MODEL_CODE) | code_files(TOKENIZER_CODE)}
OWN_FILES = CODE | {"README.md", "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}


def test_only_the_models_files_go_up_in_one_commit_and_come_back_whole(gpt1, hub, run_folder):
    for name in (".env", "optimizer.pt", "train.log", "data.csv", "notes.py", "other.safetensors"):
        (run_folder / name).write_text("private")
    assert hub.url in gpt1("upload", run_folder, repo_id=REPO)
    assert set(hub.repos[REPO].files()) == OWN_FILES
    assert hub.requests.count("commit") == 1
    assert hub.requests.count("store") == 1
    for content in hub.repos[REPO].files().values():
        assert TOKEN.encode() not in content
        assert b"/pytest-" not in content
    local, remote = (pipeline("text-classification", str(source))("the cat sat") for source in (run_folder, REPO))
    assert remote == local


def test_a_dry_run_shows_the_files_and_the_card_with_no_request(gpt1, hub, run_folder):
    printed = gpt1("upload", run_folder, repo_id=REPO, dry_run=True)
    assert all(name in printed for name in (*OWN_FILES, "pipeline_tag: text-classification"))
    assert hub.requests == []


def test_a_branch_and_a_pull_request_leave_main_alone(gpt1, hub, base, run_folder):
    gpt1("upload", base, repo_id=REPO, private=True, revision="draft")
    assert "discussions/1" in gpt1("upload", run_folder, repo_id=REPO, create_pr=True)
    repo = hub.repos[REPO]
    assert repo.private
    assert repo.files("main") == {}
    for revision, folder in {"draft": base, "refs/pr/1": run_folder}.items():
        assert repo.files(revision)["model.safetensors"] == (folder / "model.safetensors").read_bytes()


def test_private_sends_nothing_to_a_public_repository(gpt1, hub, base, run_folder):
    gpt1("upload", base, "--no-private", repo_id=REPO)
    assert "is public" in gpt1("upload", run_folder, repo_id=REPO, private=True, fails=True)
    assert hub.requests.count("commit") == 1
    gpt1("upload", run_folder, repo_id=REPO)
    assert not hub.repos[REPO].private


def test_a_new_repository_is_private_and_no_upload_opens_it(gpt1, hub, base, tmp_path):
    gpt1("upload", base, repo_id=REPO)
    assert "is private" in gpt1("upload", base, "--no-private", repo_id=REPO, fails=True)
    pushing = {"push_to_hub": True, "hub_model_id": f"{REPO}-run", "max_steps": 1}
    modeling_gpt1.finetune(tickets(), tmp_path / "run", model=base, **pushing)
    assert [repo.private for repo in hub.repos.values()] == [True, True]


def test_shards_replace_the_weights_that_were_there(gpt1, hub, base, language_model, tokenizer, tmp_path):
    gpt1("upload", base, repo_id=REPO)
    language_model.model.embed_positions.weight.data += 1
    language_model.save_pretrained(tmp_path / "shards", max_shard_size="20KB")
    tokenizer.save_pretrained(tmp_path / "shards")
    gpt1("upload", tmp_path / "shards", repo_id=REPO)
    assert "model.safetensors" not in hub.repos[REPO].files()
    torch.testing.assert_close(AutoModelForCausalLM.from_pretrained(REPO).state_dict(), language_model.state_dict())


def test_a_users_card_is_kept_in_the_folder_and_on_the_hub(gpt1, hub, base, run_folder):
    gpt1("upload", base, repo_id=REPO)
    gpt1("upload", run_folder, repo_id=REPO)
    assert b"text-classification" in hub.repos[REPO].files()["README.md"]
    upload_file(path_or_fileobj=b"# Edited on the website", path_in_repo="README.md", repo_id=REPO)
    gpt1("upload", base, repo_id=REPO)
    assert hub.repos[REPO].files()["README.md"] == b"# Edited on the website"
    (run_folder / "README.md").write_bytes("# Mon modèle\r\n".encode())
    gpt1("upload", run_folder, repo_id=REPO)
    assert hub.repos[REPO].files()["README.md"] == (run_folder / "README.md").read_bytes()


@pytest.mark.parametrize(
    ("route", "fault", "cause"),
    [
        ("create", 401, "hf auth login"),
        ("commit", 403, "no permission"),
        ("preupload", 429, "rate limit"),
        ("store", 500, "answered 500"),
        ("store", "drop", "connection"),
        ("commit", "drop", "connection"),
    ],
)
def test_a_failure_names_its_cause_and_a_second_try_succeeds(gpt1, hub, run_folder, route, fault, cause):
    hub.faults[route] = fault
    message = gpt1("upload", run_folder, repo_id=REPO, fails=True)
    assert cause in message
    assert TOKEN not in message
    assert not any(repo.files() for repo in hub.repos.values())
    hub.faults.clear()
    gpt1("upload", run_folder, repo_id=REPO)
    assert set(hub.repos[REPO].files()) == OWN_FILES
    assert len(hub.repos[REPO].commits) == 2  # The repository starts with an empty one.


def test_uploading_the_same_files_again_adds_no_commit(gpt1, hub, run_folder):
    for _ in range(2):
        gpt1("upload", run_folder, repo_id=REPO)
    assert hub.requests.count("commit") == 1


@pytest.mark.parametrize(("status", "cause"), [(401, "hf auth login"), (403, "no permission"), (429, "rate limit")])
def test_a_refusal_over_xet_gets_its_advice(gpt1, hub, run_folder, status, cause, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    for name, value in {"CACHE": tmp_path, "CLIENT_RETRY_MAX_ATTEMPTS": 1, "CLIENT_RETRY_BASE_DELAY": "1ms"}.items():
        monkeypatch.setenv(f"HF_XET_{name}", str(value))
    hub.faults["xet"] = status
    assert cause in gpt1("upload", run_folder, repo_id=REPO, fails=True)
    assert "xet" in hub.requests


def push(gpt1, base, classifier, folder, **flags):
    rows = classifier.with_name("train.csv")
    flags = {"model": base, "train_file": rows, "max_steps": 2, "push_to_hub": True, "hub_model_id": REPO} | flags
    return gpt1("finetune", output_dir=folder, **flags)


@pytest.mark.parametrize("flags", [{}, {"hub_strategy": "every_save", "save_steps": 1}, {"lora_rank": 2}], ids=str)
def test_a_run_pushes_what_upload_sends_and_never_more(gpt1, hub, base, classifier, tmp_path, flags):
    folder = tmp_path / "run"
    write_csv(folder / "notes.csv", [["private"]])
    (folder / ".env").write_text("private")
    push(gpt1, base, classifier, folder, **flags)
    assert hub.requests.count("commit") == (3 if "hub_strategy" in flags else 1)
    repo = hub.repos[REPO]
    assert all(set(repo.files(commit)) <= OWN_FILES for commit in repo.commits)
    gpt1("upload", folder, repo_id="other/tiny")
    pushed = {name: content.replace(b"user/", b"other/") for name, content in repo.files().items()}
    assert pushed.pop("README.md").startswith(hub.repos["other/tiny"].files()["README.md"].rpartition(b"<!--")[0])
    assert pushed.items() <= hub.repos["other/tiny"].files().items()
    assert set(repo.files()) == OWN_FILES


def test_a_run_that_cannot_push_as_asked_stops_before_it_trains(gpt1, hub, base, classifier, tmp_path):
    gpt1("upload", base, "--no-private", repo_id=REPO)
    assert "is public" in push(gpt1, base, classifier, tmp_path / "run", hub_private_repo="true", fails=True)
    assert "every_save" in push(gpt1, base, classifier, tmp_path / "run", hub_strategy="checkpoint", fails=True)
    assert hub.requests.count("commit") == 1
    assert not list(tmp_path.glob("run/**/*.safetensors"))


def test_the_same_command_repeats_a_push_that_failed(gpt1, hub, base, classifier, tmp_path):
    hub.faults["commit"] = 429
    assert "rate limit" in push(gpt1, base, classifier, tmp_path / "run", fails=True)
    hub.faults.clear()
    push(gpt1, base, classifier, tmp_path / "run")
    assert "already finished" in gpt1.printed.err
    assert set(hub.repos[REPO].files()) == OWN_FILES


@pytest.mark.parametrize("has_adapter", [False, True])
def test_gpt1trainer_pushes_only_the_model(hub, language_model, tokenizer, tmp_path, has_adapter):
    model = get_peft_model(language_model, LoraConfig()) if has_adapter else language_model
    args = TrainingArguments(tmp_path / "run", push_to_hub=True, hub_model_id=REPO, max_steps=1, use_cpu=True)
    write_csv(tmp_path / "run/.env", [["private"]])
    rows = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}]
    trainer = GPT1Trainer(model, args, train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    trainer.save_model()
    repo = hub.repos[REPO]
    allowed = OWN_FILES | {"generation_config.json", "adapter_config.json", "adapter_model.safetensors"}
    assert all(set(repo.files(commit)) <= allowed for commit in repo.commits)
    assert (repo.private, args.hub_strategy) == (True, "every_save")
    ids = torch.tensor([[1, 2, 3]])
    torch.testing.assert_close(AutoModelForCausalLM.from_pretrained(REPO)(ids).logits, model.eval()(ids).logits)


def test_the_stock_trainer_leaves_a_runs_predictions_behind(hub, run_folder):
    assert (run_folder / "eval_predictions.csv").exists()
    args = TrainingArguments(run_folder, hub_model_id=REPO, use_cpu=True)
    Trainer(AutoModelForSequenceClassification.from_pretrained(run_folder), args).push_to_hub()
    assert "model.safetensors" in hub.repos[REPO].files()
    assert not [name for name in hub.repos[REPO].files() if name.endswith(".csv")]


def test_no_login_is_reported_before_any_request(gpt1, hub, base, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    assert "not logged in" in gpt1("upload", base, repo_id=REPO, fails=True)
    assert hub.requests == []


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_file_that_arrives_changed_is_reported(gpt1, hub, base, name):
    hub.damages = name
    assert f"{name} did not arrive whole" in gpt1("upload", base, repo_id=REPO, fails=True)


@pytest.mark.parametrize("cause", ["does not load", "lacks the weights", "NaN", "no tokenizer.json"])
def test_a_broken_checkpoint_is_not_sent(gpt1, hub, run_folder, cause):
    path = run_folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in weights(run_folder).items()}
    if cause == "does not load":
        path.write_bytes(path.read_bytes()[:999])
    elif cause == "no tokenizer.json":
        (run_folder / "tokenizer.json").unlink()
    elif cause == "NaN":
        tensors["classifier.bias"].fill_(torch.nan)
        save_file(tensors, path)
    else:
        del tensors["classifier.bias"]
        save_file(tensors, path)
    assert cause in gpt1("upload", run_folder, repo_id=REPO, fails=True)
    assert hub.requests == []


@pytest.mark.parametrize("pusher", ["push_to_hub", "save_pretrained", "Trainer"])
def test_the_librarys_own_pushes_give_a_whole_repository(hub, language_model, tokenizer, tmp_path, pusher):
    if pusher == "Trainer":
        args = TrainingArguments(tmp_path / "run", hub_model_id=REPO, use_cpu=True)
        Trainer(language_model, args, processing_class=tokenizer).push_to_hub()
    for part in (language_model, tokenizer):
        if pusher == "push_to_hub":
            part.push_to_hub(REPO)
        elif pusher == "save_pretrained":
            part.save_pretrained(tmp_path / "saved", push_to_hub=True, repo_id=REPO)
    assert set(hub.repos[REPO].files()) >= OWN_FILES - {"README.md"}
    torch.testing.assert_close(AutoModelForCausalLM.from_pretrained(REPO).state_dict(), language_model.state_dict())
    assert AutoTokenizer.from_pretrained(REPO)("it didn't", "rain") == tokenizer("it didn't", "rain")
