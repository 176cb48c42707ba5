import pytest
from datasets import Dataset
from transformers.trainer_pt_utils import AcceleratorConfig

from modeling_gpt1.data.corpus.blocks import Corpus
from modeling_gpt1.training import FinetuningArguments, PretrainingArguments, devices


def split(args):
    return args.per_device_train_batch_size, args.gradient_accumulation_steps


def test_fine_tuning_defaults_to_the_papers_settings(tmp_path):
    args = FinetuningArguments(tmp_path, use_cpu=True)
    assert (args.learning_rate, args.num_train_epochs, args.weight_decay, split(args)) == (6.25e-5, 3, 0.01, (32, 1))
    assert (args.lr_scheduler_type, args.get_warmup_steps(1000), args.max_grad_norm) == ("linear", 2, 1)
    assert (args.optim, args.bf16, args.load_best_model_at_end) == ("adamw_torch_fused", False, True)


def test_pre_training_defaults_to_the_papers_settings(tmp_path):
    args = PretrainingArguments(tmp_path, use_cpu=True)
    corpus = Corpus(tmp_path, "<u2", tokens=10**9, digest="", block_size=512)
    assert len(args.adapt_to(corpus)) * 512 == pytest.approx(100 * corpus.train_tokens)
    assert (args.learning_rate, args.warmup_steps, args.lr_scheduler_type) == (2.5e-4, 2000, "cosine")
    assert (split(args), args.bf16, args.torch_compile) == ((4, 16), False, False)


def test_long_examples_are_accumulated_and_a_shared_passage_counts_once(tmp_path):
    questions = Dataset.from_dict({"input_ids": [[[1] * 500 + [answer] * 12 for answer in range(4)]] * 40})
    assert split(FinetuningArguments(tmp_path, use_cpu=True).adapt_to(questions, "accuracy")) == (4, 8)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"per_device_train_batch_size": 5}, (5, 1)),
        ({"gradient_accumulation_steps": 4}, (8, 4)),
        ({"total_batch_size": 12, "per_device_train_batch_size": 3}, (3, 4)),
    ],
)
def test_given_batch_sizes_are_kept(given, expected, tmp_path):
    assert split(FinetuningArguments(tmp_path, use_cpu=True, **given)) == expected


def test_a_batch_that_does_not_split_is_refused(tmp_path):
    with pytest.raises(ValueError, match="does not split"):
        FinetuningArguments(tmp_path, gradient_accumulation_steps=5)


def test_cuda_graphs_are_refused_without_cuda_and_in_pre_training(tmp_path, monkeypatch):
    assert FinetuningArguments(tmp_path, use_cpu=True).cuda_graphs is None
    assert FinetuningArguments(tmp_path, use_cpu=True, cuda_graphs=False).cuda_graphs is False
    with pytest.raises(ValueError, match="--cuda_graphs needs a GPU"):
        FinetuningArguments(tmp_path, use_cpu=True, cuda_graphs=True)

    monkeypatch.setattr(PretrainingArguments, "_on_cuda", True)
    with pytest.raises(ValueError, match="--cuda_graphs is for fine-tuning"):
        PretrainingArguments(tmp_path, use_cpu=True, cuda_graphs=True)


def test_a_gpu_gets_its_batches_without_blocking_unless_the_user_says_otherwise(tmp_path, monkeypatch):
    def is_non_blocking(**given):
        args = FinetuningArguments(tmp_path, bf16=False, tf32=False, **given)
        return args.accelerator_config.non_blocking

    assert not is_non_blocking(use_cpu=True)

    monkeypatch.setattr(FinetuningArguments, "_on_cuda", True)
    monkeypatch.setattr(devices, "gpu_has_bf16", lambda: False)
    monkeypatch.setattr(devices, "has_accelerator", lambda: True)
    assert is_non_blocking()
    assert is_non_blocking(accelerator_config={"even_batches": True})
    assert not is_non_blocking(dataloader_pin_memory=False)

    file = tmp_path / "accelerator.json"
    file.write_text('{"non_blocking": false}')
    for config in ({"non_blocking": False}, file.read_text(), str(file), AcceleratorConfig(non_blocking=False)):
        assert not is_non_blocking(accelerator_config=config)
