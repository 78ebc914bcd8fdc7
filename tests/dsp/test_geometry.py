import numpy as np
import pytest

from bsscore import InputError, circle_array, line_array
from bsscore.dsp.geometry import check_azimuths, check_positions, compute_delays_s, find_line_axis_deg


def test_line_array_delays_match_ueda_equation_21():
    expected = 0.0281 * np.arange(4) / 343 * np.cos(np.radians([[10], [90], [130]]))
    np.testing.assert_allclose(compute_delays_s(line_array(4, 0.0281), [10, 90, 130]), expected, atol=1e-12)


def test_nearest_microphone_has_minimum_delay():
    assert compute_delays_s(circle_array(8, 0.1), [0, 90, -45]).argmin(axis=1).tolist() == [0, 2, 7]


def test_line_axis_is_found_at_any_azimuth():
    assert find_line_axis_deg(np.outer([0, 1, 3], [0.01, 0.01, 0])) == pytest.approx(45)
    assert find_line_axis_deg(line_array(3, 0.05)) == 0
    assert find_line_axis_deg(circle_array(3, 0.05)) is None


def test_two_column_positions_get_zero_z():
    assert check_positions([[0, 0], [0, 1]], 2).tolist() == [[0, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("positions", "message"),
    [
        ([[0, 0, 0], [0.1, 0, 0], [0.2, 0, 0]], "3 microphones but the recording has 2"),
        ([[0, 0, 0], [2.81, 0, 0]], "centimetres"),
        ([[0, 0, 0], [0, 0, 0]], "1 and 2 have the same position"),
        ([[0, 0, 0], [np.nan, 0, 0]], "NaN"),
        ([0, 0.1], "one .x, y, z. row"),
        ([[0, 0, 0], [0.1, 0]], "not a regular list"),
    ],
)
def test_invalid_positions_raise_input_error(positions, message):
    with pytest.raises(InputError, match=message):
        check_positions(positions, 2)


@pytest.mark.parametrize(
    ("azimuths", "message"),
    [([30, 390], "are equal"), ([30, -30], "mirror"), ([], "one azimuth"), ("x", "text")],
)
def test_invalid_azimuths_raise_input_error(azimuths, message):
    with pytest.raises(InputError, match=message):
        check_azimuths(azimuths, line_array(2, 0.05))


def test_circular_array_accepts_mirrored_azimuths():
    assert check_azimuths([30, -30], circle_array(4, 0.05)).tolist() == [30, -30]
