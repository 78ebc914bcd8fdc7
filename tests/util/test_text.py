import pytest

from bsscore.util.text import (
    escape_csv_cell,
    escape_latex,
    escape_markdown,
    get_natural_sort_key,
    sanitize_file_name,
    to_single_line,
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Zoë (alto) 2", "Zoë (alto) 2"),
        ("../../notes", "_.._notes"),
        ("C:\\take\n1?", "C_take 1_"),
        ("con.wav", "_con.wav"),
        ("-rf. ", "rf"),
        ("..", "untitled"),
        ("語" * 200, "語" * 40),
    ],
)
def test_sanitized_file_name_is_one_portable_component(text, expected):
    assert sanitize_file_name(text) == expected


def test_special_characters_are_escaped():
    assert [escape_csv_cell(text) for text in ("=1+1", "\t@sum", "-3", "a=b")] == [
        "'=1+1",
        "'@sum",
        "'-3",
        "a=b",
    ]
    assert escape_latex(r"50% a_b & \input{x}") == r"50\% a\_b \& \textbackslash{}input\{x\}"
    assert escape_markdown("![a](b) $x$ :red[*y*]") == r"\!\[a\]\(b\) \$x\$ \:red\[\*y\*\]"
    assert to_single_line("a\r\n\x1b[31mb\udcff") == "a [31mb"


def test_natural_sort_orders_numbers_by_value():
    names = ["mic.wav", "mic1.wav", "MIC2.flac", "mic2b.wav", "mic010.wav", "take1/9.wav", "take1/10.wav"]
    shuffled = names[::-1]
    assert sorted(shuffled, key=get_natural_sort_key) == names
