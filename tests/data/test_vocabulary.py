"""A learnt vocabulary depends on the corpus alone."""

from modeling_gpt1 import train_tokenizer


def test_the_same_corpus_gives_the_same_vocabulary(tmp_path):
    words_with_tied_pairs = [f"x{letter}" for letter in "abcdefghéñж"]
    first, second = (train_tokenizer(words_with_tied_pairs, tmp_path / name, merges=6) for name in ("a", "b"))
    assert first.get_vocab() == second.get_vocab()
