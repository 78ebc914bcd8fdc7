"""Escaping, sorting and formatting of user-supplied text. For HTML, use `html.escape`."""

import re
import string
import unicodedata

MAX_NAME_BYTES = 120
_WINDOWS_DEVICE_PATTERN = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {
        character: "{" + character + "}" for character in "[]*"
    }  # after a row's \\ these would be its arguments
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
# Streamlit converts these to links, logos and arrows after it has removed the backslashes.
_AUTO_FORMAT_PATTERN = re.compile(
    r"(?<=www)(?=\.)|(?<=:)(?=//|streamlit:)|(?=@)|(?<=[-<>~])(?=[-=>])(?!-\w)", re.I
)
_WORD_JOINER = "\u2060"
_MARKDOWN_ESCAPES = str.maketrans({character: "\\" + character for character in string.punctuation})


def to_single_line(text: str) -> str:
    """Replace each run of whitespace and control characters (including ESC) in `text` with one space."""
    return " ".join("".join(" " if unicodedata.category(c) in ("Cc", "Cs") else c for c in text).split())


def sanitize_file_name(text: str, fallback: str = "untitled") -> str:
    """Return `text` as one path component that is valid on Linux, macOS and Windows and safe in a ZIP.

    fallback: returned if no valid character remains.
    """
    name = re.sub(r"[^\w .()+=,-]+", "_", unicodedata.normalize("NFC", to_single_line(text)))
    name = name.encode()[:MAX_NAME_BYTES].decode(errors="ignore").lstrip(" .-").rstrip(" .")
    return "_" + name if _WINDOWS_DEVICE_PATTERN.match(name) else name or fallback


def escape_csv_cell(text: str) -> str:
    """Escape `text` so that a spreadsheet does not evaluate it as a formula. The csv module quotes it."""
    text = to_single_line(text)
    return "'" + text if text.startswith(("=", "+", "-", "@")) else text


def escape_latex(text: str) -> str:
    """Escape `text` so that LaTeX typesets it literally, on one line."""
    return to_single_line(text).translate(_LATEX_ESCAPES)


def escape_markdown(text: str) -> str:
    """Escape `text` so that Markdown renders no emphasis, links, images, maths or directives."""
    return _AUTO_FORMAT_PATTERN.sub(_WORD_JOINER, to_single_line(text)).translate(_MARKDOWN_ESCAPES)


def get_natural_sort_key(name: str) -> list[tuple[str, int]]:
    """Return a key that sorts mic2 before mic10, ignoring case and the file extension."""
    stem = re.sub(r"\.[a-z]\w*$", "", name.casefold())
    return [(word, int(number or -1)) for word, number in re.findall(r"(\D*)(\d{0,18})", stem)]


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralised with "s".

    >>> format_count(1, "channel"), format_count(2, "channel")
    ('1 channel', '2 channels')
    """
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
