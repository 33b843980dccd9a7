"""Write nbayes/features/unicode.npz. Run it on Python 3.13, whose Unicode version (15.1) the table has.

A different table tokenizes differently, so it needs a new format version.
"""

import sys
import unicodedata

import numpy as np
import regex

from nbayes.features.normalization import (
    BLOCK_BITS,
    COMBINING_CLASS_SHIFT,
    COMBINING_MARK,
    EXPANSION_SHIFT,
    KATAKANA,
    LETTER,
    PREFIX,
    REGIONAL_INDICATOR,
    SEPARATOR,
    STANDALONE,
    SYMBOL,
    TABLE_PATH,
)

CATEGORIES = [  # the first match wins
    (SEPARATOR, r"[\p{ASCII}--[\w!?$%]]"),
    (SYMBOL, r"[!?$£€%]"),
    (REGIONAL_INDICATOR, r"\p{Regional_Indicator}"),
    (COMBINING_MARK, r"[\p{M}\p{Emoji_Modifier}ะาๅະາ]"),
    (PREFIX, r"\p{Logical_Order_Exception}"),
    (KATAKANA, r"[[\p{Katakana}ー]&&\p{L}]"),
    (STANDALONE, r"\p{Extended_Pictographic}"),
    (STANDALONE, r"[[\p{Han}\p{Hiragana}\p{Yi}\p{Line_Break=Complex_Context}〆]&&[\p{L}\p{Nl}]]"),
    (LETTER, r"[\p{L}\p{N}_]"),
]
PATTERNS = [(category, regex.compile(pattern, regex.V1)) for category, pattern in CATEGORIES]
# Invisible characters are removed, except the zero-width space, which separates words in Thai and Khmer.
INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}--\u200b]", regex.V1)


def fold_character(character: str) -> str:
    """Return Unicode's compatibility caseless form, except of symbols: `Acme™` must not become `acmetm`."""
    if character in "™℠" or unicodedata.category(character) == "Sk":
        return character
    for form in ("NFD", "NFKD"):
        character = unicodedata.normalize(form, character).casefold()
    # İ folds to i and a dot above, which would distinguish İstanbul from istanbul.
    return INVISIBLE.sub("", unicodedata.normalize("NFKD", character)).replace("i\u0307", "i")


def main() -> None:
    entries = np.zeros(sys.maxunicode + 1, np.uint32)
    expansions = [0, 0]  # Offset 1 is the empty form.
    for code_point in range(len(entries)):
        character = chr(code_point)
        category = next((category for category, pattern in PATTERNS if pattern.match(character)), SEPARATOR)
        entries[code_point] = category | unicodedata.combining(character) << COMBINING_CLASS_SHIFT
        folded = fold_character(character)
        if folded != character:
            entries[code_point] |= (len(expansions) if folded else 1) << EXPANSION_SHIFT
            expansions += [len(folded), *map(ord, folded)] if folded else []
    distinct_blocks, blocks = np.unique(entries.reshape(-1, 1 << BLOCK_BITS), axis=0, return_inverse=True)
    np.savez_compressed(
        TABLE_PATH,
        blocks=(blocks.reshape(-1) << BLOCK_BITS).astype(np.uint32),
        entries=distinct_blocks.reshape(-1),
        expansions=np.array(expansions, np.uint32),
    )


if __name__ == "__main__":
    main()
