"""Score a text of any length with a sliding window: perplexity per token, and bits per byte."""

from ..data.corpus.sources import CorpusSource
from ..files import write_json
from ..inference.perplexity import measure_perplexity
from ..model.tokenization_gpt1 import GPT1Tokenizer
from ..training.start import load_language_model
from .common import Parser, local_path, positive, print_results


def run(argv: list[str]) -> None:
    parser = Parser("perplexity", __doc__)
    parser.add_model()
    parser.add_argument("--stride", type=positive, help="tokens scored in each window; default: half the context")
    parser.add_argument("--output_file", type=local_path, help="the figures as JSON")
    flags, source = parser.parse(argv, CorpusSource)
    source.files()  # a mistyped name fails before the model loads
    tokenizer = GPT1Tokenizer.from_pretrained(flags.model, task_tokens=False)
    results = measure_perplexity(load_language_model(flags.model), tokenizer, source.paragraphs(), flags.stride)
    print_results(results)
    if flags.output_file:
        write_json(flags.output_file, results)
