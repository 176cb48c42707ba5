"""Users' scripts. Each runs unchanged on a tiny GPT-2, which shows that it asks nothing unusual, and on ours."""

import copy
import warnings
from types import SimpleNamespace

import peft
import pytest
import torch
from datasets import Dataset
from tokenizers import ByteLevelBPETokenizer
from torch.nn import functional as F
from torch.testing import assert_close
from transformers import (
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForQuestionAnswering,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    DataCollatorForTokenClassification,
    GPT2Config,
    GPT2LMHeadModel,
    GPT2Tokenizer,
    Trainer,
    TrainingArguments,
    pipeline,
)

from ..tiny import sentences

pytestmark = pytest.mark.twins
TEXTS = ["the cat sat", "a very old dog ran under the tree"]
NO_DROPOUT = {"embd_pdrop": 0.0, "attn_pdrop": 0.0, "resid_pdrop": 0.0}
SCRIPTS = []


def script(function):
    SCRIPTS.append(function)
    return function


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    folder, learner = tmp_path_factory.mktemp("gpt2"), ByteLevelBPETokenizer()
    learner.train_from_iterator(sentences(200), 340, special_tokens=["<|endoftext|>"], show_progress=False)
    learner.save_model(str(folder))
    tokenizer = GPT2Tokenizer.from_pretrained(folder, model_max_length=64)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    shape = {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 64, "initializer_range": 0.2}
    config = GPT2Config(vocab_size=len(tokenizer), bos_token_id=0, eos_token_id=0, **shape, **NO_DROPOUT)
    GPT2LMHeadModel(config).save_pretrained(folder)
    return folder


def trainer(user, model, rows, collator=None, loss=None, **settings):
    settings = {"max_steps": 2, "learning_rate": 1e-2, "save_strategy": "no", "use_cpu": True} | settings
    data, args = Dataset.from_dict(dict(rows)), TrainingArguments(user.out, **settings)
    return Trainer(model, args, collator, data, data, user.tokenizer, compute_loss_func=loss)


def blocks(model):
    return next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList))


def assert_trains(run):
    before = copy.deepcopy(run.model.state_dict())
    assert 0 < run.train().training_loss < 100
    assert all(value.isfinite().all() for value in run.model.parameters())
    assert any(not torch.equal(value, before[name]) for name, value in run.model.state_dict().items())


# Trainer


@script
def label_smoothing_trains_on_the_next_token(user):
    model, collator = user.load(AutoModelForCausalLM), DataCollatorForLanguageModeling(user.tokenizer, mlm=False)
    batch = collator([user.tokenizer(text) for text in TEXTS])
    expected = F.cross_entropy(model(**batch).logits[:, :-1].mT, batch["labels"][:, 1:], label_smoothing=0.1)
    run = trainer(user, model, user.tokenizer(TEXTS), collator, label_smoothing_factor=0.1)
    assert_close(run.compute_loss(model, dict(batch)), expected)


@script
def a_loss_function_of_ones_own_trains_a_classifier(user):
    def weighted(outputs, labels, num_items_in_batch=None):
        return F.cross_entropy(outputs.logits, labels, torch.tensor([1.0, 3.0]))

    rows = dict(user.tokenizer(TEXTS), label=[0, 1])
    assert_trains(trainer(user, user.load(AutoModelForSequenceClassification), rows, loss=weighted))


@script
def neftune_scales_its_noise_by_a_rows_size(user):
    model, noise = user.load(AutoModelForSequenceClassification), []
    texts = [TEXTS[1]] * 8
    run = trainer(user, model, dict(user.framing(texts), label=[0] * 8), neftune_noise_alpha=5.0, max_steps=1)
    clean = model.get_input_embeddings()(user.encode_framed(texts).input_ids).detach()

    def watch(*_):  # from the first pass on, so that this hook follows Trainer's
        model.get_input_embeddings().register_forward_hook(lambda _, __, output: noise.append(output.detach() - clean))

    model.register_forward_pre_hook(watch)
    run.train()
    assert noise[0].abs().max().item() == pytest.approx(5 / clean[0].numel() ** 0.5, rel=0.05)


@script
def a_blank_text_among_the_rows_trains(user):
    texts = ["", *TEXTS]
    assert_trains(
        trainer(user, user.load(AutoModelForSequenceClassification), dict(user.tokenizer(texts), label=[0, 1, 0]))
    )
    collator = DataCollatorForLanguageModeling(user.tokenizer, mlm=False)
    assert_trains(trainer(user, user.load(AutoModelForCausalLM), user.tokenizer(texts), collator))


@script
def several_labels_for_a_row_train(user):
    model = user.load(AutoModelForSequenceClassification, problem_type="multi_label_classification")
    assert_trains(trainer(user, model, dict(user.tokenizer(TEXTS), label=[[1.0, 0.0], [1.0, 1.0]])))


@script
def a_tagger_trains_and_serves_a_pipeline(user):
    rows = dict(user.tokenizer(TEXTS))
    rows["labels"] = [[token % 3 for token in ids] for ids in rows["input_ids"]]
    model = user.load(AutoModelForTokenClassification, num_labels=3)
    run = trainer(user, model, rows, DataCollatorForTokenClassification(user.tokenizer), max_steps=40)
    assert_trains(run)
    run.save_model()
    tags = pipeline("token-classification", str(user.out))(TEXTS[1])
    assert [tag["entity"] for tag in tags] == [f"LABEL_{label}" for label in rows["labels"][1]]
    assert "".join(TEXTS[1][tag["start"] : tag["end"]] for tag in tags).replace(" ", "") == TEXTS[1].replace(" ", "")


@script
def a_span_finder_trains(user):
    rows = dict(user.tokenizer(["the cat", "a dog"], TEXTS), start_positions=[3, 5], end_positions=[4, 8])
    run = trainer(user, user.load(AutoModelForQuestionAnswering), rows, max_steps=40)
    assert_trains(run)
    starts, ends = run.predict(run.eval_dataset).predictions
    assert (starts[1].argmax(), ends[1].argmax()) == (5, 8)


@script
def one_heads_checkpoint_starts_another(user):
    user.load(AutoModelForSequenceClassification, num_labels=3).save_pretrained(user.out)
    for labels in (3, 5):
        _, report = user.load(AutoModelForTokenClassification, user.out, num_labels=labels, output_loading_info=True)
        assert "classifier.weight" in report["missing_keys"]


@script
def dropout_is_turned_off_through_its_modules(user):
    model = user.load(AutoModelForTokenClassification, **dict.fromkeys(NO_DROPOUT, 0.5))
    expected = model(**user.encode()).logits
    assert not torch.allclose(model.train()(**user.encode()).logits, expected)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    assert_close(model(**user.encode()).logits, expected)


# PEFT


@script
def adapters_find_their_layers_and_keep_a_new_head(user):
    for config in (peft.LoraConfig, peft.IA3Config, peft.LNTuningConfig):
        with warnings.catch_warnings(action="ignore"):
            model = peft.get_peft_model(user.load(AutoModelForSequenceClassification), config(task_type="SEQ_CLS"))
            assert_trains(trainer(user, model, dict(user.tokenizer(TEXTS), label=[0, 1])))
            model.save_pretrained(user.out)
            again = peft.PeftModel.from_pretrained(user.load(AutoModelForSequenceClassification), user.out)
        assert_close(again(**user.encode()).logits, model.eval()(**user.encode()).logits)


@script
def a_learnt_prefix_or_prompt_trains_a_classifier(user):
    for config in (peft.PrefixTuningConfig, peft.PromptTuningConfig):
        base = user.load(AutoModelForSequenceClassification)
        model = peft.get_peft_model(base, config(task_type="SEQ_CLS", num_virtual_tokens=3))
        model.train()(**user.encode(), labels=torch.tensor([0, 1])).loss.backward()
        assert model.prompt_encoder.default.embedding.weight.grad.any()


# Looking inside


@script
def hooks_see_rows_in_evaluation_mode(user):
    batch = user.encode_framed()
    for auto in (AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification, AutoModelForQuestionAnswering):
        model, shapes = user.load(auto), []
        for module in (model.get_input_embeddings(), blocks(model)[0], blocks(model)[1].mlp):
            module.register_forward_hook(lambda _, __, output, shapes=shapes: shapes.append(output.shape))
        model(**batch)
        assert shapes == [(*batch.input_ids.shape, 16)] * 3


@script
def the_logits_depend_on_the_states_and_attentions_that_are_returned(user):
    model = user.load(AutoModelForSequenceClassification, attn_implementation="eager")
    output = model(**user.encode_framed(), output_hidden_states=True, output_attentions=True)
    assert all(x.any() for x in torch.autograd.grad(output.logits.sum(), (output.hidden_states[1], *output.attentions)))


@script
def torch_func_gives_each_examples_gradient(user):
    model, ids = user.load(AutoModelForSequenceClassification, attn_implementation="eager"), user.encode().input_ids
    embeds = model.get_input_embeddings()(ids).detach()
    each = torch.func.vmap(torch.func.grad(lambda x: model(inputs_embeds=x[None]).logits[0, 0]))(embeds)
    assert_close(each, torch.autograd.grad(model(inputs_embeds=embeds.requires_grad_()).logits[:, 0].sum(), embeds)[0])


# Arguments


@script
def a_head_uses_position_ids(user):
    model, batch = user.load(AutoModelForSequenceClassification), user.encode(TEXTS[1:])
    positions = torch.arange(batch.input_ids.shape[1])[None]
    for training in (False, True):
        assert_close(model.train(training)(**batch, position_ids=positions).logits, model(**batch).logits)
        assert not torch.allclose(model(**batch, position_ids=positions + 5).logits, model(**batch).logits)


@script
def a_cache_continues_a_text_in_either_mode(user):
    ids = user.encode_framed(TEXTS[1:]).input_ids
    for auto in (AutoModelForCausalLM, AutoModelForSequenceClassification):
        for training in (False, True):
            model = user.load(auto).train(training)
            cache = model(ids[:, :3], use_cache=True).past_key_values
            logits = model(ids[:, 3:], attention_mask=torch.ones_like(ids), past_key_values=cache).logits
            assert_close(logits[0, -1], model(ids).logits[0, -1])


@script
def ids_may_have_one_dimension_or_three(user):
    model, ids = user.load(AutoModel), user.encode().input_ids
    expected = model(ids).last_hidden_state
    assert_close(model(ids[1], attention_mask=torch.ones_like(ids[1])).last_hidden_state, expected[1])
    assert_close(model(ids[None], attention_mask=torch.ones_like(ids[None])).last_hidden_state, expected[None])


@script
def a_mask_of_ones_own_may_look_ahead_with_dropout(user):
    model = user.load(AutoModel, n_positions=200, ignore_mismatched_sizes=True, attn_pdrop=1e-9)
    ids, mask = torch.randint(1, 40, (1, 200)), torch.ones(1, 1, 200, 200, dtype=torch.bool)
    assert_close(model.train()(ids, attention_mask=mask)[0], model.eval()(ids, attention_mask=mask)[0])


@script
def padding_with_eos_changes_no_logit_with_or_without_a_mask(user):
    model, batch = user.load(AutoModelForSequenceClassification), user.encode()
    alone = torch.cat([model(**user.encode([text])).logits for text in TEXTS])
    assert_close(model(**batch).logits, alone)
    assert_close(model(batch.input_ids).logits, alone)


# Tokens


@script
def added_tokens_are_one_id_each_and_decode_as_they_were(user):
    tokenizer, text = user.tokenizer, "the zorbix ran <e1> and\n<user>\nsat"
    tokenizer.add_tokens(["zorbix"])
    tokenizer.add_tokens(["<e1>"], special_tokens=True)
    tokenizer.add_special_tokens({"extra_special_tokens": ["<user>"]})
    ids = tokenizer.encode(text)
    assert [token for token in ids if token >= len(tokenizer) - 3] == [len(tokenizer) - n for n in (3, 2, 1)]
    assert tokenizer.decode(ids).strip() == text
    tokenizer.save_pretrained(user.out)
    again = type(tokenizer).from_pretrained(user.out)
    assert (again.encode(text), again.decode(ids)) == (ids, tokenizer.decode(ids))


@script
def a_bos_token_can_be_asked_for_and_is_saved(user):
    tokenizer = AutoTokenizer.from_pretrained(user.folder, add_bos_token=True)
    tokenizer.save_pretrained(user.out)
    for each in (tokenizer, type(tokenizer).from_pretrained(user.out)):
        assert each.encode("the cat") == [each.bos_token_id, *user.tokenizer.encode("the cat")]


# Generation


@script
def generation_needs_no_prompt(user):
    assert user.load(AutoModelForCausalLM).generate(min_new_tokens=4, max_new_tokens=4).shape == (1, 5)
    assert pipeline("text-generation", str(user.folder))("", min_new_tokens=4, max_new_tokens=4)[0]["generated_text"]


@script
def every_mode_reaches_the_last_position(user):
    model, ids = user.load(AutoModelForCausalLM), torch.arange(1, 6).repeat(11)[None]
    modes = [{}, {"do_sample": True}, {"num_beams": 2}, {"cache_implementation": "static"}, {"guidance_scale": 1.5}]
    for mode in [*modes, {"assistant_model": model}, {"use_cache": False}]:
        output = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=10, eos_token_id=None, **mode)
        assert output.shape == (1, 65)


@script
def stop_strings_stop(user):
    model, prompt = user.load(AutoModelForCausalLM), user.encode(["the cat"])
    text = user.tokenizer.encode('the cat said, "it is well-known."\nq: a dog ran under the tree')
    for stop in ("\nq:", "well-known", '."'):
        (ids,) = model.generate(
            **prompt,
            max_length=len(text),
            prefix_allowed_tokens_fn=lambda _, ids: [text[len(ids)]],
            stop_strings=[stop],
            tokenizer=user.tokenizer,
        )
        assert user.tokenizer.decode(ids).endswith(stop)


@script
def token_healing_keeps_the_prompts_letters(user):
    model, prompt = user.load(AutoModelForCausalLM), user.encode(["the dog and the"])
    (ids,) = model.generate(**prompt, max_new_tokens=1, token_healing=True, tokenizer=user.tokenizer)
    assert user.tokenizer.decode(ids).strip().startswith("the dog and the")


def as_case(script):
    """A stand-in GPU cannot follow the tensors that torch.func wraps."""
    marks = [pytest.mark.cpu] if script is torch_func_gives_each_examples_gradient else []
    return pytest.param(script, id=script.__name__, marks=marks)


@pytest.mark.parametrize("family", ["gpt2", "base"], ids=["gpt2", "ours"])
@pytest.mark.parametrize("run", [as_case(script) for script in SCRIPTS])
def test_a_script_runs(run, family, request, tmp_path):
    folder = request.getfixturevalue(family)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.pad_token = tokenizer.eos_token

    def load(auto, source=folder, **settings):
        return auto.from_pretrained(source, pad_token_id=tokenizer.pad_token_id, **settings)

    def encode(texts=TEXTS, **options):
        return tokenizer(texts, padding=True, return_tensors="pt", **options)

    # A script that looks inside a head needs the task tokens in its own rows. GPT-2's tokenizer passes over the flag.
    framing = AutoTokenizer.from_pretrained(folder, task_tokens=True, pad_token=tokenizer.eos_token)

    def encode_framed(texts=TEXTS):
        return framing(texts, padding=True, return_tensors="pt")

    torch.manual_seed(0)
    tokenizing = {"tokenizer": tokenizer, "encode": encode, "framing": framing, "encode_framed": encode_framed}
    run(SimpleNamespace(load=load, folder=folder, out=tmp_path, **tokenizing))
