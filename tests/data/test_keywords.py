"""The keyword sets that editors see agree with the dataclasses that the functions build from them."""

from typing import get_type_hints

from modeling_gpt1.data import CorpusSource
from modeling_gpt1.data.columns import ColumnOptions
from modeling_gpt1.data.keywords import ColumnKeywords, CorpusKeywords, LabelKeywords, TableKeywords
from modeling_gpt1.data.tables import TableOptions


def types_of(options, without=()):
    return {name: kind for name, kind in get_type_hints(options).items() if name not in without}


def test_the_table_keywords_are_the_options_for_a_file():
    assert types_of(TableKeywords) == types_of(TableOptions, without=["dataset_config"])


def test_the_label_keywords_add_every_column_option():
    assert types_of(LabelKeywords) == types_of(TableKeywords) | types_of(ColumnOptions)


def test_the_column_keywords_lack_only_those_for_reading_labels():
    for_labels = ["labels", "label_separator", "decimal", "answer_format", "skip_empty"]
    assert types_of(ColumnKeywords) == types_of(LabelKeywords, without=for_labels)


def test_the_corpus_keywords_are_the_fields_that_the_functions_do_not_name_themselves():
    assert types_of(CorpusKeywords) == types_of(CorpusSource, without=["corpus", "_", "keep_newlines"])
