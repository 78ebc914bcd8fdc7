import numpy as np
import pytest

from bsscore import InputError
from bsscore.formats.geometry_text import parse_azimuths, parse_channels, parse_positions

EXPECTED_POSITIONS_M = [[0, 0, 0], [-0.0281, 0.05, 0], [0.125, -0.01, 0]]


@pytest.mark.parametrize(
    "text",
    [
        "0,0,0\n-0.0281,0.05,0\n0.125,-0.01,0",
        "0, 0\r\n-0.0281, 0.05\r\n0.125, -0.01\r\n",
        "0;0\r-0,0281;0,05\r0,125;-0,01",
        "0\t0\t0\n-0,0281\t0,05\t0\n0,125\t-0,01\t0",
        "  0   0\n -0.0281   .05\n+0.125  -1E-2",
        "0 0\n-0,0281 0,05\n0,125 -0,01",
        '"0","0"\n"-0,0281","0,05"\n"0,125","-0,01"',
        "\ufeffX,Y,Z\n0,0,0\n\u22120.0281,0.05,0\n\n0.125,\u22120.01,0\n,,\n".encode(),
        "Array in room 2;;\n;;\nx [m];y [m];\n0;0;\n-0,0281;0,05;\n0,125;-0,01;",
        "sep=;\nx;y\n0;0\n-0,0281;0,05\n0,125;-0,01",
        "y,mic,x,comment\n0,1,0,left\n0.05,2,-0.0281,\n-0.01,3,0.125,right",
        ",x,y\n0,0,0\n1,-0.0281,0.05\n2,0.125,-0.01",
        "x (cm)\ty (cm)\n0\t0\n-2.81\t5\n12.5\t-1",
        "X (cm) Y (cm)\n0 0\n-2.81 5\n12.5 -1",
        "x,y\ncm,mm\n0,0\n-2.81,50\n12.5,-10",
        "x_mm,y_mm\n0,0\n-28.1,50\n125,-10",
        "# x/cm y/cm\n0 0\n-2.81 5 # the middle one\n12.5 -1",
        "0 cm, 0 cm\n-2.81 cm, 5 cm\n12.5 cm, -10 mm",
        "1 0 0 0\n2 -0.0281 0.05 0\n3 0.125 -0.01 0",
        "mic 1,0,0\nmic 2,-0.0281,0.05\nmic 3,0.125,-0.01",
        "Mic 1: 0, 0\nMic 2: -0.0281, 0.05\nMic 3: 0.125, -0.01",
        "Höhe gemessen\nx;y\n0;0\n-0,0281;0,05\n0,125;-0,01".encode("cp1252"),
        "[[0, 0, 0], [-0.0281, 0.05, 0], [0.125, -0.01, 0]]",
        "[\n  [0, 0],\n  [-0.0281, 0.05],\n  [0.125, -0.01]\n]",
        "[0 0 0; -0.0281 0.05 0; 0.125 -0.01 0]",
        "(0, 0) (-0.0281, 0.05) (0.125, -0.01)",
        "0,0,\n-0.0281,0.05,\n0.125,-0.01,",
        "x,y,z\r\n0,0,\r\n-0.0281,0.05,\r\n0.125,-0.01,\r\n",
        "mic;x;y;z\n1;0;0;\n2;-0,0281;0,05;\n3;0,125;-0,01;",
        "x\ty\tz\n0\t0\t\n-0.0281\t0.05\t\n0.125\t-0.01",
        "x,y,z,comment\n0,0,,left\n-0.0281,0.05,,\n0.125,-0.01,,right",
    ],
)
def test_position_notations_parse_to_the_same_coordinates(text):
    np.testing.assert_allclose(parse_positions(text), EXPECTED_POSITIONS_M, atol=1e-15)


@pytest.mark.parametrize("delimiter", [",", ", ", ";", "; ", "\t", " "])
def test_random_positions_round_trip(delimiter):
    rng = np.random.default_rng(0)
    for _ in range(30):
        positions = rng.normal(size=(rng.integers(2, 9), 3)) * 10.0 ** rng.integers(-6, 1)
        text = "\n".join(delimiter.join(map(repr, row)) for row in positions.tolist())
        assert np.array_equal(parse_positions(text), positions)
        if "," not in delimiter:
            assert np.array_equal(parse_positions(text.replace(".", ",")), positions)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "No coordinates"),
        ("x,y,z", "No coordinates"),
        ("0,00\n0,05", "one number or two"),
        ("0,0\n0,05,0", "Line 2 has 3 columns"),
        ("x,y\n0,0,0,0\n0,05,0,0", "decimal commas"),
        ("1,0,0\n2,0.05,0\n3,0.1,0", "Add a header"),
        ("0 0.1 0.2 0.3 0.4\n0 0 0 0 0", "one line per microphone"),
        ("0 0 0\n0.1 O.2 0", "Line 2 has 'o.2'"),
        ("O.1 0 0\n0.1 0.2 0", "Line 1 has 'o.1'"),
        ("nan,nan\n0.1,0\n0.2,0", "Line 1 has 'nan'"),
        ("x,y\n0,0\n(0.05),0", "negative number in brackets"),
        ("#DIV/0!,0\n0,0\n0.1,0", "Line 1 has '#div/0!'"),
        ("0,0,0\n0.1,,0", "Line 2 has an empty cell"),
        ("x,y,z\n0,0,0\n0.1,0,\n0.2,0,", "Line 3 has no z"),
        ("0,0,0\n0.1,0,", "Line 2 has no z"),
        ("0,0,\n0.1,0,0.5", "Line 1 has no z"),
        ("mic,x,y,z\n0,0,1\n0.1,0,1", "Line 2 has no z"),
        ("x,y,z\n0,,\n0.1,,", "Line 2 has an empty cell"),
        ("mic,x,y\n2,0,0\n1,0.1,0", "channel order"),
        ("r,theta\n0.1,0\n0.1,90", "polar"),
        ("0,0\n0.1,0".encode("utf-16"), "UTF-8"),
        ("0 0\n" * 100_000, "exceeds 50000 characters"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_malformed_or_ambiguous_positions_are_rejected(text, message):
    with pytest.raises(InputError, match=message):
        parse_positions(text)


@pytest.mark.parametrize(
    "text",
    [
        "30 -22.5 150",
        "30,-22.5,150",
        "30°, -22.5°, 150°",
        "30°-22.5°150°",
        "30 deg, -22.5 deg, 150 deg",
        "30º; \u221222,5º; 150º;",
        "30 -22,5 150",
        "30, -22,5, 150",
        "30\t-22,50\t150",
        "30\n-22,5\n150\n",
        "30,\n-22.5,\n150,",
        "30 -22.5\n150",
        "[30, -22.5, 150]",
        "Azimuth (°)\n30\n-22,5\n150",
        "source;azimuth_deg;distance\n1;30;2\n2;-22,5;2\n3;150;1,5",
        "azimuth (rad)\n0.5235987756\n-0.3926990817\n2.617993878",
    ],
)
def test_azimuth_notations_parse_to_the_same_angles(text):
    assert parse_azimuths(text) == pytest.approx([30, -22.5, 150])


def test_plain_commas_separate_directions():
    assert parse_azimuths("30,90") == [30, 90]
    assert parse_azimuths("30,90,150") == [30, 90, 150]
    assert parse_azimuths(" ") == []


@pytest.mark.parametrize(
    "text",
    ["22,5", "30,90 150", "left", "30 ninety", "nan", "30-90", "1,30\n2,90", "1 30\n2 90", "30,5,90,5"],
)
def test_malformed_or_ambiguous_azimuths_are_rejected(text):
    with pytest.raises(InputError):
        parse_azimuths(text)


def test_channels_count_from_one():
    assert parse_channels("1, 3 5 - 7;9-8") == [0, 2, 4, 5, 6, 8, 7]
    for text in ("0 1", "1 1", "1-3 2", "a", "1-99999"):
        with pytest.raises(InputError):
            parse_channels(text)
