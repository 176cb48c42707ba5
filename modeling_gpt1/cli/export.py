"""Write a language model that transformers' own OpenAIGPTLMHeadModel loads, with no remote code."""

from ..hub.conversion import export
from .common import Parser, local_path


def run(argv: list[str]) -> None:
    parser = Parser("export", __doc__)
    parser.add_model()
    parser.add_argument("--output_dir", type=local_path, required=True)
    (flags,) = parser.parse(argv)
    print(f"Wrote {flags.output_dir}. What is lost:", *export(flags.model, flags.output_dir), sep="\n- ")
