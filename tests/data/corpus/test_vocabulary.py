import json

from modeling_gpt1.data.corpus.vocabulary import train_tokenizer

from ...tiny import sentences


def test_a_new_vocabulary_has_the_merges_asked_for_and_the_same_rules():
    tokenizer = train_tokenizer(sentences(200), merges=30)
    assert len(json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]) == 30
    assert tokenizer.convert_ids_to_tokens(range(len(tokenizer) - 4, len(tokenizer))) == [
        "<start>",
        "<delim>",
        "<extract>",
        "<pad>",
    ]
    assert tokenizer.decode(tokenizer.encode("Zebras didn’t\njump!")) == " zebras didn't\njump!"
    assert tokenizer.encode("☃") == [0]
