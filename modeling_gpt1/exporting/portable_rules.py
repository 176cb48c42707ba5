"""Spells the text rules so that JavaScript runs them as `tokenizers` does.

The rules of `text_rules.py` walk through a word with `\\G` and `\\K`, which JavaScript lacks. Here each rule
matches only the empty string at a cut, and looks both ways from there. The tests compare the two spellings.
"""

import json
import re
from typing import Any

from ..integration import text_rules as rules
from ..integration.text_rules import _WORD_END

Step = dict[str, Any]  # This is a normalizer or a decoder, as tokenizer.json stores it.

_WORD_START = r"(?:\A|\s)"  # Oniguruma allows no negative look-behind inside a positive one.
_INSIDE_WORD = r"(?<=\S)(?=\S)"
_NOT_IN_ELLIPSIS = r"(?!(?<=\.)\.)"

# Oniguruma tries every length of a look-behind, so an unbounded one would take quadratic time.
_LONGEST_RUN = 99

_RUN_EDGES = "|".join(f"(?<={mark})(?!{mark})|(?<!{mark})(?={mark})" for mark in ("-", "~", "/", r"\|"))
_MARKS = f"{_INSIDE_WORD}(?:(?=[{rules._ALONE}])|(?<=[{rules._ALONE}])|{_RUN_EDGES})"

# JavaScript has no atomic groups. These guards leave only one way to read a row of suffixes.
_SYMBOL = r"[:<>#&«»¿¡·。、\p{So}]"
_SUFFIX = (
    rf"(?:'[sS]|''|'(?!['sS])|``|`(?!`)|\.\.+(?!\.)|{_SYMBOL}|{rules._FULL_STOP}(?!\.)"
    rf"|(?<=[0-9])(?:{rules._CURRENCY}|{rules._UNIT})(?!\p{{L}}))"
)
_ONLY_SUFFIXES_LEFT = f"(?={_SUFFIX}{{0,8}}{_WORD_END})"

# Two equal quotes are one piece, so a cut never follows an odd number of them if another comes next.
_IN_PAIR_OF_QUOTES = "|".join(
    rf"(?={quote})(?<={quote})(?<=(?:\A|[^{quote}]){quote}(?:{quote}{quote}){{0,{_LONGEST_RUN}}})" for quote in "'`"
)

# These are the whole words, such as 'em and :D, that start with a character that is otherwise a prefix.
_IN_WHOLE_WORD = (
    rf"(?:(?<=')(?<!(?<!')(?:''){{1,{_LONGEST_RUN}}})(?:[sSd]|re|ll|em|nuff|bout|[Cc](?:ause|os|oz|uz))"
    rf"|(?<=:)[013DOPXopx>]|(?<=<)3{{1,3}}|(?<==)[3D]){_ONLY_SUFFIXES_LEFT}"
)
# The full stop of "°F." goes first, because it is a suffix only while the degree sign is there.
_AFTER_DEGREES = rf"(?<=°[FCK])(?=\.){_ONLY_SUFFIXES_LEFT}"
_PREFIX_PART = rf"(?:{_SYMBOL}|['`§%=]|{rules._CURRENCY}|(?<=\A|[^.])\.\.|(?<=\.\.)\.)"
_PREFIXES = (
    rf"{_INSIDE_WORD}(?<={_PREFIX_PART})(?<={_WORD_START}{_PREFIX_PART}{{1,{_LONGEST_RUN}}})"
    rf"{_NOT_IN_ELLIPSIS}(?!{_IN_PAIR_OF_QUOTES})(?!{_IN_WHOLE_WORD})"
)

# The prefixes are gone by now, so a whole word such as Mr. or doin' starts after a space.
_AFTER_WHOLE_WORD = f"(?<={_WORD_START}(?:{rules._KEPT_WHOLE}))"
_KEEPS_ITS_MARK = rf"[.']{_AFTER_WHOLE_WORD}{_NOT_IN_ELLIPSIS}{_ONLY_SUFFIXES_LEFT}"
_IN_SMILEY = r"(?<=:)(?<![\p{L}0-9]:)>"
_SUFFIXES = (
    rf"{_INSIDE_WORD}{_ONLY_SUFFIXES_LEFT}{_NOT_IN_ELLIPSIS}(?<!\S{{{_LONGEST_RUN + 1}}})"
    rf"(?!{_KEEPS_ITS_MARK}|{_IN_SMILEY})(?:{_AFTER_WHOLE_WORD}|(?='[sS])|(?!{_IN_PAIR_OF_QUOTES}))"
)

_BEFORE_CLITIC = "|".join(f"(?=(?:{clitic}){_WORD_END})(?<= {stem})" for stem, clitic in rules._CLITICS.items())
_CONTRACTIONS = rf"{_INSIDE_WORD}(?:{_BEFORE_CLITIC})(?!\S+{_WORD_END}(?<= {rules._NO_CONTRACTION}))"

_AFTER_INFIX = r"(?<=\.\.)(?!\.)|(?<=\p{So})|(?<=\p{Ll}\.)(?=\p{Lu})(?!D\.)|(?<=\p{L}[:<>=])(?=\p{L})"
_INFIXES = f"{_INSIDE_WORD}(?:(?={rules._INFIX})|{_AFTER_INFIX})"

_OWN_TOKEN = "<(?:start|delim|extract|pad|unk)>"
# A quote opens if it is the first on its line or follows no space. From there, quotes close and open by turns.
_UNQUOTED = r'[^"\n]*'
_OPENING_QUOTE = rf'(?:(?:\A|\n){_UNQUOTED}|[^ ])"(?:{_UNQUOTED} "{_UNQUOTED} ")*'
_CLOSING_QUOTE = rf'(?= ")(?<={_OPENING_QUOTE}{_UNQUOTED}) "'

# Each of these rules becomes one or more rules with the same replacement.
_WHOLE_PATTERNS = {
    rules.MARKS: [_MARKS],
    rules.AFFIXES: [_AFTER_DEGREES, _PREFIXES, _SUFFIXES],
    rules.CONTRACTIONS: [_CONTRACTIONS],
    rules.INFIXES: [_INFIXES],
}
# These are parts of the decoder's rules.
_PARTS_OF_PATTERNS = {
    rf"{_OWN_TOKEN}\K|\A": rf"(?<={_OWN_TOKEN})|\A(?!{_OWN_TOKEN})",
    r'"[^"\n]*?\K "': _CLOSING_QUOTE,
    r'(?<![^ \n(])"\K ': r'(?<=")(?<![^ \n(]") ',
}
_END_OF_ADDED_TOKEN = r"\z\K"


def make_portable(definition: dict[str, Any]) -> None:
    """Respell the rules in the contents of a tokenizer.json. Rules that a user wrote stay as they are."""
    for part, steps in (("normalizer", "normalizers"), ("decoder", "decoders")):
        sequence = definition[part] or {}
        if steps in sequence:
            sequence[steps] = [new for old in sequence[steps] for new in _respell_step(old)]

    pre_tokenizer = definition["pre_tokenizer"] or {}
    if pre_tokenizer.get("type") == "CharDelimiterSplit":  # Transformers.js lacks this one.
        pattern = {"Regex": re.escape(pre_tokenizer["delimiter"])}
        definition["pre_tokenizer"] = {"type": "Split", "pattern": pattern, "behavior": "Removed", "invert": False}


def is_portable(definition: dict[str, Any]) -> bool:
    """Tell whether no rule is left that JavaScript would refuse or misread."""
    patterns = json.dumps([definition[part] for part in ("normalizer", "pre_tokenizer", "decoder")])
    return r"\K" not in patterns and r"\G" not in patterns


def _respell_step(step: Step) -> list[Step]:
    if "decoders" in step:  # Adding tokens nests the decoder.
        return [new for old in step["decoders"] for new in _respell_step(old)]
    if step["type"] == "Lowercase":
        # JavaScript alone would give a capital sigma its final form at the end of a word.
        return [{"type": "Replace", "pattern": {"String": "Σ"}, "content": "σ"}, step]
    if "Regex" not in step.get("pattern", {}):
        return [step]
    return [step | {"pattern": {"Regex": pattern}} for pattern in _respell_pattern(step["pattern"]["Regex"])]


def _respell_pattern(pattern: str) -> list[str]:
    if pattern in _WHOLE_PATTERNS:
        return _WHOLE_PATTERNS[pattern]
    if pattern.endswith(_END_OF_ADDED_TOKEN):
        return [rf"\z(?<={pattern.removesuffix(_END_OF_ADDED_TOKEN)})"]
    for old, new in _PARTS_OF_PATTERNS.items():
        pattern = pattern.replace(old, new)
    return [pattern]
