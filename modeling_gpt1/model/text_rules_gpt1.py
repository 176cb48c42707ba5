"""The 2018 text clean-up and word splitting, and their inverse, as steps of a `tokenizers` pipeline.

The authors ran ftfy 4.4.3 and spaCy 2.0.18. Here each rule is an Oniguruma pattern. A pattern that splits matches
the empty string at the cut (`\\K` forgets what was matched so far), and a space goes there.
"""

import re
from collections.abc import Collection

from tokenizers import Regex, decoders, normalizers, pre_tokenizers

END_OF_WORD = "</w>"
# The pipeline sees the text between two added tokens alone, and strips its ends. This stands for a newline to keep.
KEPT_NEWLINE = "\ufdd0"
NEWLINES = "\n\r\u0085\u2028\u2029"


def _any_of(words: str) -> str:
    return "(?:" + "|".join(re.escape(word) for word in sorted(words.split(), key=len, reverse=True)) + ")"


def _or_capitalized(words: str) -> str:
    return "(?:" + "|".join(f"[{word[0].upper()}{word[0]}]{word[1:]}" for word in words.split()) + ")"


# In order. The sequences that start with â are UTF-8 punctuation that was once read as Windows-1252.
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
    "|".join(["&nbsp;", *"\t\f\u00a0\u1680\u202f\u205f\u3000", *map(chr, range(0x2000, 0x200B))]): " ",
    r"(?:\n|\r|\u0085|\u2028|\u2029)\s*": " \n ",
}

END = r"(?!\S)"

# These marks stand alone wherever they are. A run of dashes, tildes, slashes or bars is one word.
_ALONE = r"""!";?+,()*\[\]{}_"""
MARKS = rf"\G(?:[^{_ALONE}\-~/|]++|-+|~+|/+|\|+|.)\K"

# What peels off the front and the back of a word, one piece at a time.
_CURRENCY = r"(?:US\$|[CA]\$|[$£€¥฿₽])"
_UNIT = r"(?:[kdcm]?m[²³]?|[µn]m|[kmµ]?g|[kmgt]b|[KMGT]B?|ha|yd|in|ft|t|lb|oz|kmh|mph|h?Pa|mbar|%)"
_EITHER_END = r"(?:\.\.++|''|``|[':<>#&`«»¿¡·。、\p{So}])"
_PREFIX = rf"(?:{_EITHER_END}|[§%=]|{_CURRENCY})"
_FULL_STOP = r"(?:(?<=[0-9\p{Ll}%²'`:«»])|(?<=\p{Lu}\p{Lu})|(?<=°[FCK]))\."
_SUFFIX = rf"(?:'[sS]|{_EITHER_END}|{_FULL_STOP}|(?<=[0-9])(?:{_CURRENCY}|{_UNIT})(?!\p{{L}}))"
_ONLY_SUFFIXES_LEFT = rf"(?=(?>{_SUFFIX}{{0,8}}){END})"  # bounded, so that a line of symbols takes linear time

# Words that keep their full stop or apostrophe.
_TITLES = "Adm Bros Co co Corp Dr Gen Gov Inc Jr Ltd Messrs Mr Mrs Ms Mt Ph.D Rep Rev Sen St vs"
_MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Sept Oct Nov Dec"
_STATES = (
    "Ak Ala Ariz Ark Calif Colo Conn Del Fla Ga Ia Id Ill Ind Kan Kans Ky La Mass Md Mich Minn Miss Mo Mont "
    "Neb Nebr Nev Okla Ore Pa Tenn Va Wash Wis"
)
_WHOLE_WORD = "|".join(
    [
        rf"(?:{_any_of(f'{_TITLES} {_MONTHS} {_STATES}')}|[a-zäöü]|[ap]\.m|[Ee]\.g|[Ii]\.e)\.",
        _or_capitalized("doin goin havin lovin nothin nuthin somethin ol") + "'",
        "'" + _any_of("s S d re ll em nuff bout cause Cause cos Cos coz Coz cuz Cuz"),
        r"(?:1[0-2]|[1-9])[ap]\.m\.",
        r":[013DOPXopx>]|<3{1,3}|=[3D]",
    ]
)

# One match per piece: a whole word, a prefix, a suffix, or a word up to its suffixes. `\G`, the end of the previous
# match, continues within a word. A word of letters alone has nothing to peel, and is passed over first.
AFFIXES = (
    rf"\G(?>(?:[A-Za-z ,\"]+ |\s++|[A-Za-z]++{END}|[{_ALONE}]){{0,99}})"
    rf"(?:(?<![\p{{L}}0-9])(?:{_WHOLE_WORD})(?!(?<=\.)\.){_ONLY_SUFFIXES_LEFT}|(?<=\S){_SUFFIX}{_ONLY_SUFFIXES_LEFT}|{_PREFIX}"
    rf"|(?>\.+|\S){{1,99}}?{_ONLY_SUFFIXES_LEFT}|\S++|\s)\K"
)

# Contractions split with or without their apostrophe, except where that spells a common word.
_SUBJECT = _or_capitalized("i you he she it we they who what when where why how there that")
_NEGATED = _or_capitalized(
    "ai are ca could dare did do does had has have is may might must need ought sha should was were wo would"
)
_NO_CONTRACTION = _or_capitalized("ill is ire its hell here heve shell shed well were wes whore yous theys")
_CLITICS = {
    _SUBJECT: "'?(?:ll|d)(?:'?ve)?|'?(?:ve|re|s)",
    _NEGATED: "n'?t(?:'?ve)?",
    _or_capitalized("could might must should would not"): "'?ve",
    "[Ii]": "'?ma?",
    "[Cc]an": "not",
    "[Gg]on": "na",
    "[Gg]ot": "ta",
    "y'?": "all",
    "(?:1[0-2]|[1-9])": r"[ap](?:m|\.m\.)",
}
_STEM = "|".join(rf"{stem}(?=(?:{clitic}){END})" for stem, clitic in _CLITICS.items())
# A quick test, of a word's first two letters, which most words fail.
_MAY_CONTRACT = r"(?=[Ii]|[Tt]h|[Hh][aeo]|[Ww][aeho]|[Ss]h|[Yy]|[Aa][ir]|[CcDdGgMmNn][aeiou]|[Oo]u|[1-9])"
CONTRACTIONS = rf" {_MAY_CONTRACT}(?=(?:{_STEM}))(?!{_NO_CONTRACTION}{END})(?:{_STEM})\K"
SECOND_CONTRACTION = rf"'(?<= n't'| 'll'| 'd')(?=ve{END})"

# Inside a word: an ellipsis, a symbol, a full stop with no space after it, or a colon between letters.
_INFIX = r"(?:(?<!\.)\.\.++|\p{So}|(?<=\p{Ll})\.(?=\p{Lu})(?!D\.)|(?<=\p{L})[:<>=](?=\p{L}))"
INFIXES = rf"(?=[.:<>=\p{{So}}])(?:\G{_INFIX}\K|(?={_INFIX}))"


def build_normalizer() -> normalizers.Normalizer:
    """Repair a text, put spaces between its words, then lower-case it: the splitting rules read the case."""
    return normalizers.Sequence(
        [
            normalizers.NFC(),
            normalizers.Replace(KEPT_NEWLINE, f" {KEPT_NEWLINE} "),
            *(normalizers.Replace(Regex(pattern), plain) for pattern, plain in REPAIRS.items()),
            normalizers.Strip(),
            *(normalizers.Replace(Regex(pattern), " ") for pattern in (MARKS, AFFIXES)),
            normalizers.Prepend(" "),  # a pattern that starts with a space is quick to search for
            normalizers.Replace(Regex(CONTRACTIONS), " "),
            normalizers.Replace(Regex(SECOND_CONTRACTION), " '"),
            normalizers.Replace(Regex(INFIXES), " "),
            normalizers.Lowercase(),
            normalizers.Strip(),  # an added token is normalized too, and must not come to include spaces
            normalizers.Replace(KEPT_NEWLINE, "\n"),
        ]
    )


def build_pre_tokenizer() -> pre_tokenizers.PreTokenizer:
    """Split at spaces alone: a newline is a word."""
    return pre_tokenizers.CharDelimiterSplit(" ")


def build_decoder(added: Collection[str] = ()) -> decoders.Decoder:
    """Join words as English is written. Each of the `added` tokens is a word, as the task tokens are.

    A word brings its own leading space, so that decoded new tokens can be appended to a prompt. No rule removes a
    space on account of anything but the next token, so text that a streamer has printed stays right.
    """
    edits = {
        r"<(?:start|delim|extract|pad|unk)>\K|\A(?=.)": END_OF_WORD,
        rf"{END_OF_WORD}(?=(?:n't|'(?:s|m|d|re|ve|ll)|[.,:;!?%)\]}}\n]|\.\.+){END_OF_WORD})": "",
        rf"(?:(?<=>gon){END_OF_WORD}(?=na<)|(?<=>got){END_OF_WORD}(?=ta<))": "",
        END_OF_WORD: " ",
        r" (?=-(?!-))|(?<=[^-]-) |(?<=[$£€(\[{\n]) ": "",
        r'"[^"\n]*?\K "| "(?= ?(?:\n|\z))(?<=[.!?] ")': '"',  # the second quote on a line closes
        r'(?<![^ \n(])"\K | \z': "",
    }
    steps = [decoders.Fuse(), *(decoders.Replace(Regex(old), new) for old, new in edits.items())]
    if added:
        whole = Regex(rf"\A(?:{'|'.join(map(re.escape, sorted(added)))})\z\K")
        steps.insert(0, decoders.Replace(whole, END_OF_WORD))
    return decoders.Sequence(steps)
