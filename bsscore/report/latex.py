"""LaTeX that compiles with pdfLaTeX and no packages."""

import re
import unicodedata

from bsscore.util.text import escape_latex

# So that a table compiles with or without the booktabs package.
RULES = "".join(rf"\providecommand{{\{rule}rule}}{{\hline}}" for rule in ("top", "mid", "bottom"))
_SYMBOLS = {"°": r"$^\circ$", "±": r"$\pm$", "×": r"$\times$", "–": "--", "−": "$-$", "λ": r"$\lambda$"}
_ACCENTED_LETTER = re.compile("[A-Za-z][\u0300-\u0303\u0308\u030a\u030c\u0327]|[ßøØæÆœŒłŁ]")


def format_latex_text(text: str) -> str:
    r"""Return `text` escaped. A character that pdfLaTeX's default fonts lack is written as its code point.

    >>> print(format_latex_text("café_γ 音"))
    café\_$\gamma$ (U+97F3)
    """
    return "".join(map(_format_character, escape_latex(unicodedata.normalize("NFC", text))))


def _format_character(character: str) -> str:
    is_accented = character < "\u017f" and _ACCENTED_LETTER.fullmatch(unicodedata.normalize("NFD", character))
    if character.isascii() or is_accented:
        return character
    if "α" <= character <= "ω" and character not in "λος":
        return rf"$\{unicodedata.name(character).split()[-1].lower()}$"
    return _SYMBOLS.get(character, f"(U+{ord(character):04X})")
