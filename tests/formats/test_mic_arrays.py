from pathlib import Path

import numpy as np
import pytest

from bsscore import InputError
from bsscore.formats.mic_arrays import find_array, parse_array

GEOMETRY_DIRECTORY = Path(__file__).parents[3] / "shared" / "data" / "geometry"
ODAS = """# A synthetic device
raw: { nChannels = 4; }
mapping: { map: (4, 2); }
general: {
    samplerate: { mu = 16000; };
    mics = ( { mu = ( -0.05, +0.0, 0 ); }, /* mu = (9, 9, 9); */ { mu = ( +5e-2, 0.01, 0 ); } );
};
"""
ACOULAR = '<?xml version="1.1"?><MicArray><!-- <pos x="9"/> --><pos z="3" y="\t2\t" x="1"/></MicArray>'


@pytest.mark.skipif(not GEOMETRY_DIRECTORY.is_dir(), reason="../shared/data/geometry is missing")
@pytest.mark.parametrize(
    ("name", "file_name"),
    [
        ("respeaker-usb-4", "respeaker_usb_4_mic_array.cfg"),
        ("respeaker-6", "respeaker_6_mic_array.cfg"),
        ("MATRIX Creator", "matrix_creator.cfg"),
        ("UMA8", "minidsp.cfg"),
        ("minidsp-uma-16", "minidsp_uma-16.xml"),
        ("pseye", "pseye.cfg"),
    ],
)
def test_preset_equals_the_published_file(name, file_name):
    preset, parsed = find_array(name), parse_array((GEOMETRY_DIRECTORY / file_name).read_bytes())
    np.testing.assert_array_equal(preset.positions_m, parsed.positions_m)
    assert preset.channels == parsed.resolve_channels(*preset.device_channel_counts)


def test_preset_selects_microphones_from_a_full_or_a_reduced_recording():
    array = find_array("respeaker-usb-4")
    assert array.select_microphones(np.arange(6)[None]).tolist() == [[1, 2, 3, 4]]
    assert array.resolve_channels(4) == (0, 1, 2, 3)
    with pytest.raises(InputError, match="4 or 6 channels, but this one has 5"):
        array.resolve_channels(5)
    with pytest.raises(InputError, match="Choose from respeaker-usb-4"):
        find_array("respeaker")


def test_odas_file_gives_positions_and_channels():
    array = parse_array(ODAS.replace("\n", "\r\n").encode("utf-8-sig"))
    assert array.positions_m.tolist() == [[-0.05, 0, 0], [0.05, 0.01, 0]]
    assert (array.resolve_channels(4), array.resolve_channels(2)) == ((3, 1), (1, 0))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_acoular_file_gives_positions(encoding):
    assert parse_array(ACOULAR.encode(encoding)).positions_m.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (ODAS.replace("(4, 2)", "(5, 2)"), "mapping.map"),
        (ODAS.replace("(4, 2)", "(1, 2, 3)"), "mapping.map"),
        (ODAS.replace("0.01, 0 )", "0.01 )"), "entry 2"),
        (ODAS.replace("mics", "microphones"), "lacks general.mics"),
        (ODAS[:-4], "malformed"),
        ('@include "other.cfg"\n' + ODAS, "@include"),
        (ACOULAR[:-3], "not valid XML"),
        (ACOULAR.replace('"1"', '"0,1"'), "element 1"),
        ("<MicArray/>", "no microphone"),
    ],
)
def test_malformed_file_names_the_cause(content, cause):
    with pytest.raises(InputError, match=cause):
        parse_array(content)
