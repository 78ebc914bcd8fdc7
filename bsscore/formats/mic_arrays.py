"""Microphone arrays as users have them: presets of devices, and Acoular, ODAS and coordinate files."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
lazy from xml.etree import ElementTree

import numpy as np
lazy import libconf

from bsscore.dsp.geometry import ambisonic_array
from bsscore.formats.geometry_text import parse_positions
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError
from bsscore.util.text import format_count, to_single_line

MAX_FILE_CHARACTERS = 200_000


@dataclass(frozen=True, eq=False)
class MicArray:
    """The geometry of an array, and the channels of its recordings that are microphones.

    title: the display name. positions_m: shape (n_mics, 3), in metres.
    channels: the device's channel index of each row of `positions_m`; None if all channels are microphones.
    device_channel_counts: the channel counts that the device records, if `channels` is given.
    """

    title: str
    positions_m: Real
    channels: tuple[int, ...] | None = None
    device_channel_counts: tuple[int, ...] = ()

    def resolve_channels(self, n_channels: int) -> tuple[int, ...]:
        """Return the channel index of each row of `positions_m`, in a recording with `n_channels`.

        The recording has all of the device's channels, or only its microphones, in the device's order.
        Raises InputError for any other channel count.
        """
        channels = self.channels or tuple(range(len(self.positions_m)))
        if n_channels in self.device_channel_counts:
            return channels
        if n_channels == len(channels):
            return tuple(sorted(channels).index(channel) for channel in channels)
        counts = " or ".join(map(str, sorted({len(channels), *self.device_channel_counts})))
        raise InputError(
            f"{self.title} needs a recording with {counts} channels, but this one has "
            f"{format_count(n_channels, 'channel')}. Choose the array that made the recording."
        )

    def select_channels(
        self, n_channels: int, channels: tuple[int, ...] | None = None
    ) -> tuple[tuple[int, ...] | None, Real]:
        """Return the indices to use among `n_channels` (None: all), and their positions.

        channels: a subset of the microphone channels; None for all of them.
        Raises InputError as `resolve_channels` does, or if one of `channels` is not a microphone.
        """
        mic_channels = self.resolve_channels(n_channels)
        for channel in channels or ():
            if channel not in mic_channels:
                raise InputError(
                    f"Channel {channel + 1} is not a microphone of this array. "
                    f"Choose among channels {', '.join(str(n + 1) for n in sorted(mic_channels))}."
                )
        channels = channels or mic_channels
        positions = self.positions_m[[mic_channels.index(channel) for channel in channels]]
        return None if channels == tuple(range(n_channels)) else channels, positions

    def select_microphones(self, samples: Real) -> Real:
        """Return the microphone channels of `samples`, (n_samples, n_channels), ordered as `positions_m`.

        Raises InputError as `resolve_channels` does.
        """
        return samples.take(self.resolve_channels(samples.shape[1]), axis=1)


def _create_preset(
    title: str, x_mm: Sequence[float], y_mm: Sequence[float], n_device_channels: int, first_channel: int = 0
) -> MicArray:
    positions = (np.column_stack([x_mm, y_mm, np.zeros(len(x_mm))]) / 1000).round(6)
    positions.flags.writeable = False
    channels = tuple(range(first_channel, first_channel + len(positions)))
    return MicArray(title, positions, channels, (n_device_channels,))


# The axes and channel orders are those of ODAS's configuration files, and of Acoular's for the UMA-16.
ARRAY_PRESETS = {
    "respeaker-usb-4": _create_preset(
        "ReSpeaker USB 4-microphone", [-32, 0, 32, 0], [0, -32, 0, 32], 6, first_channel=1
    ),
    "respeaker-6": _create_preset(
        "ReSpeaker 6-microphone", [-23.2, -46.3, -23.2, 23.2, 46.3, 23.2], [40.1, 0, -40.1, -40.1, 0, 40.1], 8
    ),
    "matrix-creator": _create_preset(
        "MATRIX Creator",
        [20.091, -20.091, -48.504, -48.504, -20.091, 20.091, 48.504, 48.504],
        [-48.504, -48.504, -20.091, 20.091, 48.504, 48.504, 20.091, -20.091],
        8,
    ),
    "uma-8": _create_preset("miniDSP UMA-8", [0, 0, 37, 37, 0, -37, -37], [0, 43, 21, -21, -43, -21, 21], 8),
    "uma-16": _create_preset(
        "miniDSP UMA-16",
        [21, 63] * 4 + [-63, -21] * 4,
        np.repeat([-63, -21, 21, 63, 63, 21, -21, -63], 2).tolist(),
        16,
    ),
    "ps-eye": _create_preset("PlayStation Eye", [0, 0, 0, 0], [-30, 10, -10, 30], 4),
    # The first four channels of a higher order are the first order.
    "ambix": MicArray("First-order ambisonics (AmbiX)", ambisonic_array(), (0, 1, 2, 3), (4, 9, 16)),
}


def find_array(name: str) -> MicArray:
    """Return the preset in `ARRAY_PRESETS` with the key or title `name`, ignoring case and punctuation.

    Raises InputError, which lists the presets, if there is none.

    >>> array = find_array("respeaker-usb-4")
    >>> array.channels, array.positions_m[0].tolist()
    ((1, 2, 3, 4), [-0.032, 0.0, 0.0])
    """
    for key, array in ARRAY_PRESETS.items():
        if _normalise_name(name) in map(_normalise_name, (key, array.title)):
            return array
    raise InputError(f"There is no array preset {name[:40]!r}. Choose from {', '.join(ARRAY_PRESETS)}.")


def parse_array(content: str | bytes) -> MicArray:
    """Parse an Acoular XML file, an ODAS configuration file, or a table that `parse_positions` reads.

    Only an ODAS file sets `channels`. Raises InputError if `content` is malformed.

    >>> parse_array('<MicArray><pos x="0.1" y="0" z="0"/></MicArray>').positions_m.tolist()
    [[0.1, 0.0, 0.0]]
    """
    if len(content) > MAX_FILE_CHARACTERS:
        raise InputError(
            f"The geometry exceeds {MAX_FILE_CHARACTERS} characters. Check that it is the right file."
        )
    text = content.decode("utf-8", errors="replace") if isinstance(content, bytes) else content
    if re.search(r"<(\?xml|MicArray|pos)\b", text.replace("\0", ""), re.IGNORECASE):  # NUL: in UTF-16
        return _parse_acoular(content.lstrip())
    if re.search(r"\b(general|mapping|raw)\s*[:=]\s*\{|\bmics\s*[:=]\s*\(\s*[{#/]", text):
        return _parse_odas(text.removeprefix("\ufeff"))
    return MicArray("The geometry", parse_positions(content))


def _normalise_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _parse_acoular(content: str | bytes) -> MicArray:
    try:
        root = ElementTree.fromstring(content)  # it loads no external entity, and limits entity expansion
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"The file is not valid XML ({to_single_line(str(error))}). Correct it.") from error
    rows = [[element.get(axis) for axis in "xyz"] for element in root.iterfind(".//{*}pos")]
    if not rows:
        raise InputError('The XML has no microphone. Acoular lists each as <pos x="0.1" y="0" z="0"/>.')
    return MicArray("The Acoular array", _convert_positions(rows, "<pos> element"))


def _parse_odas(text: str) -> MicArray:
    if "@include" in text:  # the parser would open the file that it names
        raise InputError("The ODAS file has an @include directive. Replace it with the included text.")
    try:
        config = libconf.loads("\n".join(text.splitlines()) + "\n")
    except (libconf.ConfigParseError, ValueError, RecursionError) as error:
        raise InputError(f"The ODAS file is malformed: {to_single_line(str(error))[:200]}") from error
    mics = _get_setting(config, "general", "mics")
    if not isinstance(mics, tuple | list) or not mics:
        raise InputError(
            "The ODAS file lacks general.mics. List each microphone there, with its position mu."
        )
    positions = _convert_positions([_get_setting(mic, "mu") for mic in mics], "general.mics entry")
    numbers, n_channels = _get_setting(config, "mapping", "map"), _get_setting(config, "raw", "nChannels")
    if numbers is None:
        return MicArray("The ODAS array", positions)
    if not (
        isinstance(numbers, tuple | list)
        and type(n_channels) is int
        and all(type(number) is int and 1 <= number <= n_channels for number in numbers)
        and len(set(numbers)) == len(numbers) == len(positions)
    ):
        raise InputError(
            f"In the ODAS file, mapping.map must list {len(positions)} distinct channels, one per entry of "
            "general.mics, each from 1 to raw.nChannels."
        )
    return MicArray("The ODAS array", positions, tuple(number - 1 for number in numbers), (n_channels,))


def _get_setting(group: Any, *path: str) -> Any:
    for name in path:
        group = group.get(name) if isinstance(group, dict) else None
    return group


def _convert_positions(rows: Sequence[Any], noun: str) -> Real:
    positions = np.empty((len(rows), 3))
    for index, row in enumerate(rows):
        try:
            x, y, z = map(float, row if isinstance(row, tuple | list) else ())
        except TypeError, ValueError, OverflowError:
            x = y = z = math.nan
        positions[index] = x, y, z
        if not np.isfinite(positions[index]).all():
            raise InputError(
                f"{noun} {index + 1} has the position {to_single_line(repr(row))[:60]}. "
                "Give x, y and z in metres, with a decimal point."
            )
    return positions
