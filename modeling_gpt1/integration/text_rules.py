"""The 2018 text clean-up and word splitting, and their inverse, as steps of a `tokenizers` pipeline.

The authors ran ftfy 4.4.3 and spaCy 2.0.18. Here each rule is an Oniguruma pattern, so that
tokenizer.json holds them all. `build_normalizer` lists the steps in order.

A pattern that splits matches the empty string at the cut, and a space goes there. It uses two anchors: `\\K`
forgets what was matched so far, and `\\G` is where the previous match ended.
"""

import functools
import json
import re
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, normalizers, pre_tokenizers

from ..model.tokenization_gpt1 import END_OF_WORD, KEPT_NEWLINE


def _any_of(words: str) -> str:
    """Return a pattern for any of these space-separated words, which tries the longest first."""
    longest_first = sorted(words.split(), key=len, reverse=True)
    return "(?:" + "|".join(re.escape(word) for word in longest_first) + ")"


def _or_capitalized(words: str) -> str:
    """Return a pattern for any of these space-separated words, with or without a capital first letter."""
    patterns = [f"[{word[0].upper()}{word[0]}]{word[1:]}" for word in words.split()]
    return "(?:" + "|".join(patterns) + ")"


# Step 1: repair the text.

_SPACES = ["&nbsp;", *"\t\f\u00a0\u1680\u202f\u205f\u3000", *map(chr, range(0x2000, 0x200B))]
# These apply in order. The sequences that start with â are UTF-8 punctuation that was once read as
# Windows-1252.
REPAIRS = {
    "&amp;": "&",
    "&lt;": "<",
    "&gt;": ">",
    "“|”|„|‟|&quot;|&[lr]dquo;|â€[œ\u009d]": '"',
    "‘|’|‚|‛|´|&#0?39;|&[lr]squo;|â€[˜™]": "'",
    '–|—|―|&[mn]dash;|â€"': "-",
    "…|&hellip;|â€¦": "...",
    "ﬀ": "ff",
    "ﬁ": "fi",
    "ﬂ": "fl",
    "ﬃ": "ffi",
    "ﬄ": "ffl",
    r"[\x00-\x08\x0b\x0e-\x1f\x7f]|\ufeff|\ufffc": "",
    "|".join(_SPACES): " ",
    r"(?:\n|\r|\u0085|\u2028|\u2029)\s*": " \n ",
}

# Step 2: cut at punctuation marks.

# These marks stand alone wherever they are. A run of dashes, tildes, slashes or bars is one word.
_ALONE = r"""!";?+,()*\[\]{}_"""
MARKS = rf"\G(?:[^{_ALONE}\-~/|]++|-+|~+|/+|\|+|.)\K"

# Step 3: peel prefixes and suffixes off each word, one at a time.

_WORD_END = r"(?!\S)"
_CURRENCY = r"(?:US\$|[CA]\$|[$£€¥฿₽])"
_UNIT = r"(?:[kdcm]?m[²³]?|[µn]m|[kmµ]?g|[kmgt]b|[KMGT]B?|ha|yd|in|ft|t|lb|oz|kmh|mph|h?Pa|mbar|%)"
_EITHER_END = r"(?:\.\.++|''|``|[':<>#&`«»¿¡·。、\p{So}])"
_PREFIX = rf"(?:{_EITHER_END}|[§%=]|{_CURRENCY})"
_FULL_STOP = r"(?:(?<=[0-9\p{Ll}%²'`:«»])|(?<=\p{Lu}\p{Lu})|(?<=°[FCK]))\."
_SUFFIX = rf"(?:'[sS]|{_EITHER_END}|{_FULL_STOP}|(?<=[0-9])(?:{_CURRENCY}|{_UNIT})(?!\p{{L}}))"
# The count is bounded so that a line of symbols takes linear time.
_ONLY_SUFFIXES_LEFT = rf"(?=(?>{_SUFFIX}{{0,8}}){_WORD_END})"

# These words keep their full stop or apostrophe.
_TITLES = "Adm Bros Co co Corp Dr Gen Gov Inc Jr Ltd Messrs Mr Mrs Ms Mt Ph.D Rep Rev Sen St vs"
_MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Sept Oct Nov Dec"
_STATES = (
    "Ak Ala Ariz Ark Calif Colo Conn Del Fla Ga Ia Id Ill Ind Kan Kans Ky La Mass Md Mich Minn Miss Mo Mont "
    "Neb Nebr Nev Okla Ore Pa Tenn Va Wash Wis"
)
_NAME_ABBREVIATION = _any_of(f"{_TITLES} {_MONTHS} {_STATES}")
_ABBREVIATION = rf"(?:{_NAME_ABBREVIATION}|[a-zäöü]|[ap]\.m|[Ee]\.g|[Ii]\.e)\."
_CLIPPED_END = _or_capitalized("doin goin havin lovin nothin nuthin somethin ol") + "'"
_CLIPPED_START = "'" + _any_of("s S d re ll em nuff bout cause Cause cos Cos coz Coz cuz Cuz")
_HOUR = r"(?:1[0-2]|[1-9])"
_TIME_OF_DAY = rf"{_HOUR}[ap]\.m\."
_EMOTICON = r":[013DOPXopx>]|<3{1,3}|=[3D]"
_KEPT_WHOLE = "|".join([_ABBREVIATION, _CLIPPED_END, _CLIPPED_START, _TIME_OF_DAY, _EMOTICON])

# Each match skips the words that have nothing to peel, and then takes the first of these pieces that fits.
_NOTHING_TO_PEEL = rf"(?>(?:[A-Za-z ,\"]+ |\s++|[A-Za-z]++{_WORD_END}|[{_ALONE}]){{0,99}})"
_PIECES = [
    rf"(?<![\p{{L}}0-9])(?:{_KEPT_WHOLE})(?!(?<=\.)\.){_ONLY_SUFFIXES_LEFT}",  # A word that is kept whole.
    rf"(?<=\S){_SUFFIX}{_ONLY_SUFFIXES_LEFT}",  # One suffix.
    _PREFIX,  # One prefix.
    rf"(?>\.+|\S){{1,99}}?{_ONLY_SUFFIXES_LEFT}",  # A word up to its suffixes.
    r"\S++",  # A word that is too long to search.
    r"\s",
]
AFFIXES = rf"\G{_NOTHING_TO_PEEL}(?:{'|'.join(_PIECES)})\K"

# Step 4: split contractions, with or without their apostrophe, except where that spells a common word.

_SUBJECT = _or_capitalized("i you he she it we they who what when where why how there that")
_NEGATED = _or_capitalized(
    "ai are ca could dare did do does had has have is may might must need ought sha should was were wo would"
)
_NO_CONTRACTION = _or_capitalized("ill is ire its hell here heve shell shed well were wes whore yous theys")
# This maps the first part of a contraction to what may follow it.
_CLITICS = {
    _SUBJECT: "'?(?:ll|d)(?:'?ve)?|'?(?:ve|re|s)",
    _NEGATED: "n'?t(?:'?ve)?",
    _or_capitalized("could might must should would not"): "'?ve",
    "[Ii]": "'?ma?",
    "[Cc]an": "not",
    "[Gg]on": "na",
    "[Gg]ot": "ta",
    "y'?": "all",
    _HOUR: r"[ap](?:m|\.m\.)",
}
_STEM = "|".join(rf"{stem}(?=(?:{clitic}){_WORD_END})" for stem, clitic in _CLITICS.items())
# Most words fail this quick test of their first two letters.
_MAY_CONTRACT = r"(?=[Ii]|[Tt]h|[Hh][aeo]|[Ww][aeho]|[Ss]h|[Yy]|[Aa][ir]|[CcDdGgMmNn][aeiou]|[Oo]u|[1-9])"
CONTRACTIONS = rf" {_MAY_CONTRACT}(?=(?:{_STEM}))(?!{_NO_CONTRACTION}{_WORD_END})(?:{_STEM})\K"
# This finds the second apostrophe in a word such as "couldn't've".
SECOND_CONTRACTION = rf"'(?<= n't'| 'll'| 'd')(?=ve{_WORD_END})"

# Step 5: cut inside a word, at an ellipsis, a symbol, a full stop before a capital, or a colon between
# letters.

_INFIX = r"(?:(?<!\.)\.\.++|\p{So}|(?<=\p{Ll})\.(?=\p{Lu})(?!D\.)|(?<=\p{L})[:<>=](?=\p{L}))"
INFIXES = rf"(?=[.:<>=\p{{So}}])(?:\G{_INFIX}\K|(?={_INFIX}))"

STREAMED_QUOTE = r'(?<=\A[.!?])"\z'


def with_text_rules(backend: Tokenizer) -> Tokenizer:
    """Give a BPE vocabulary GPT-1's way of reading and writing text, and return it."""
    backend.normalizer = build_normalizer()
    backend.pre_tokenizer = build_pre_tokenizer()
    backend.decoder = build_decoder()
    return backend


def has_text_rules(backend: Tokenizer) -> bool:
    """Tell whether a backend reads text by these rules, and not by a user's own."""
    try:
        settings = (step_settings(backend.normalizer), step_settings(backend.pre_tokenizer))
    except Exception:  # A step that is written in Python has no settings, and the error has no class of its own.
        return False
    return settings == _reading_settings()


@functools.cache
def _reading_settings() -> tuple[Any, Any]:
    return step_settings(build_normalizer()), step_settings(build_pre_tokenizer())


def build_normalizer() -> normalizers.Normalizer:
    """Build the steps that repair a text, put spaces between its words, and lower-case it."""
    repairs = [normalizers.Replace(Regex(pattern), plain) for pattern, plain in REPAIRS.items()]
    return normalizers.Sequence(
        [
            normalizers.NFC(),
            normalizers.Replace(KEPT_NEWLINE, f" {KEPT_NEWLINE} "),
            *repairs,
            normalizers.Strip(),
            normalizers.Replace(Regex(MARKS), " "),
            normalizers.Replace(Regex(AFFIXES), " "),
            normalizers.Prepend(" "),  # The next pattern starts with a space, which is quick to search for.
            normalizers.Replace(Regex(CONTRACTIONS), " "),
            normalizers.Replace(Regex(SECOND_CONTRACTION), " '"),
            normalizers.Replace(Regex(INFIXES), " "),
            normalizers.Lowercase(),  # This comes late because the splitting rules read the case.
            normalizers.Strip(),  # An added token is normalized too, and must not come to include spaces.
            normalizers.Replace(KEPT_NEWLINE, "\n"),
        ]
    )


def build_pre_tokenizer() -> pre_tokenizers.PreTokenizer:
    """Build the step that splits at spaces alone, so that a newline is a word."""
    return pre_tokenizers.CharDelimiterSplit(" ")


def build_decoder() -> decoders.Decoder:
    """Build the steps that join words as English is written.

    A word brings its own leading space, so that decoded new tokens can be appended to a prompt. No rule
    removes a space on account of anything but the next token, so text that a streamer has printed stays
    right.
    """
    edits = {
        # A task token is a word, and the first word gets a space too.
        r"<(?:start|delim|extract|pad|unk)>\K|\A(?=.)": END_OF_WORD,
        # Clitics and closing punctuation join the word before them.
        rf"{END_OF_WORD}(?=(?:n't|'(?:s|m|d|re|ve|ll)|[.,:;!?%)\]}}\n]|\.\.+){END_OF_WORD})": "",
        # "gonna" and "gotta" become one word again.
        rf"(?:(?<=>gon){END_OF_WORD}(?=na<)|(?<=>got){END_OF_WORD}(?=ta<))": "",
        END_OF_WORD: " ",
        # No space surrounds a hyphen, or follows a currency sign, an opening bracket or a newline.
        r" (?=-(?!-))|(?<=[^-]-) |(?<=[$£€(\[{\n]) ": "",
        # The second quote on a line closes, and joins the word before it.
        r'"[^"\n]*?\K "| "(?= ?(?:\n|\z))(?<=[.!?] ")': '"',
        # No space follows an opening quote, or ends the text.
        r'(?<![^ \n(])"\K | \z': "",
    }
    steps = [decoders.Replace(Regex(pattern), replacement) for pattern, replacement in edits.items()]
    return decoders.Sequence([decoders.Fuse(), *steps, build_stream_step()])


def build_stream_step() -> decoders.Decoder:
    """Build the step that puts a space after a text that is only a closing quote and the mark before it.

    `DecodeStream` decodes each token with only the one before it. The next word will take this quote for an opening
    one, and so will bring no space of its own.
    """
    return decoders.Replace(Regex(STREAMED_QUOTE), '" ')


def step_settings(step: Any) -> dict[str, Any] | None:
    """Return a step of a pipeline as tokenizer.json stores it, so that it can be compared."""
    return None if step is None else json.loads(step.__getstate__())
