"""Compares two texts as bags of words, leaving aside what two sound extractors may differ in."""

import re
import unicodedata
from collections import Counter

from scripts.common.checking import Check

# Hebrew, Arabic and their neighbours in Unicode; and kana and Chinese characters.
RIGHT_TO_LEFT, UNSPACED = "\u0590-\u08ff", "\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(rf"(?:(?=\w)[{RIGHT_TO_LEFT}])+|[{UNSPACED}]|[^\W{RIGHT_TO_LEFT}{UNSPACED}]+")
INNER_HYPHEN = re.compile(r"(?<=\w)[-\u00ad\u2010](?:\s*\n\s*)?(?=\w)")


def words_of(text: str) -> Counter[str]:
    """The runs of letters and digits. In a script without spaces, each character is a word.

    A hyphen joins the two sides into one word, even over a line's end, where no extractor can tell
    whether it belongs to the word. A right-to-left word equals its reverse and has no vowel marks,
    because pdftotext gives some such words in visual order, with the marks on other letters.
    """
    text = INNER_HYPHEN.sub("", unicodedata.normalize("NFKC", text))
    text = "".join(each for each in text if unicodedata.category(each) not in ("Cf", "Mn"))
    return Counter(
        min(word, word[::-1]) if re.match(f"[{RIGHT_TO_LEFT}]", word) else word
        for word in WORD.findall(text)
    )


def check_recall(name: str, expected: str, found: str, least_percent: float) -> Check:
    """Checks that `found` has enough of the words of `expected`, each as many times."""
    words = words_of(expected)
    missing = words - words_of(found)
    percent = 100 - 100 * missing.total() / max(words.total(), 1)
    examples = ", ".join(word for word, _ in missing.most_common(8))
    faults = [f"under {least_percent}%, lacking {examples}"] if percent < least_percent else []
    return f"{name}: {percent:.1f}% of {words.total():,} words", faults
