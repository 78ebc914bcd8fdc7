"""The files of one separation, which the command line, a comparison's ZIP and its repeat scripts share."""

import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from bsscore.audio import compute_safe_gain, encode_audio, write_wav
from bsscore.formats.filters_npz import encode_filters
from bsscore.formats.rttm import format_audacity_labels, format_rttm
from bsscore.separation.result import Separation
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError
from bsscore.util.staging import open_staging_directory
from bsscore.util.text import sanitize_file_name, to_single_line

MIN_RESIDUAL = 1e-3  # of the sources' peak-to-peak range, which ignores a DC offset
LABELS_FILE_NAME = "activity_labels.txt"


@dataclass(frozen=True, eq=False)
class ResultFiles:
    """The names and contents of the files of `result`.

    source_order: the column of `result.sources` for each source index, or None where there is no such source.
        Columns that it omits follow.
    source_names: by source index. With names the files are "1 Alice.wav", and without, "source_1.wav".
    audio_format: one of `audio.OUTPUT_FORMATS`. Images at every microphone are always WAV.
    filters: include filters.npz. recording: the RTTM's file ID. rttm_name: the RTTM's file name.
    """

    result: Separation
    source_order: Sequence[int | None] = ()
    source_names: Sequence[str] = ()
    audio_format: str = "wav"
    filters: bool = False
    recording: str = "mixture"
    rttm_name: str = "activity.rttm"

    @cached_property
    def columns(self) -> dict[int, int]:
        """The column of `result.sources` for each source index."""
        available = range(self.result.sources.shape[1])
        order = [*self.source_order, *(column for column in available if column not in self.source_order)]
        return {
            index: column for index, column in enumerate(order) if column is not None and column in available
        }

    @cached_property
    def gain(self) -> float:
        """The one gain, at most 1, that keeps every track from clipping in `audio_format`."""
        return compute_safe_gain([self.result.sources, self.result.residual], self.audio_format)

    def get_source_file_name(self, source_index: int, *, all_mics: bool = False) -> str:
        """Return the file name of a source, or with `all_mics`, of its image at every microphone."""
        if self.source_names:
            stem = sanitize_file_name(f"{source_index + 1} {self._get_source_name(source_index)}")
            return f"{stem} at every microphone.wav" if all_mics else f"{stem}.{self.audio_format}"
        stem = f"source_{source_index + 1}"
        return f"{stem}_all_mics.wav" if all_mics else f"{stem}.{self.audio_format}"

    def list_encoders(self) -> dict[str, Callable[[], bytes]]:
        """Return a function that encodes each file, by name."""
        encoders: dict[str, Callable[[], bytes]] = {
            name: partial(self._encode_signal, name) for name in self._signals
        }
        if self.filters:
            encoders["filters.npz"] = self._encode_filters
        encoders[self.rttm_name] = lambda: format_rttm(self._get_activity(), self.recording).encode()
        names = [self._get_source_name(index) for index in range(max(self.columns, default=-1) + 1)]
        encoders[LABELS_FILE_NAME] = lambda: format_audacity_labels(self._get_activity(), names).encode()
        if self.result.doa_tracks_deg is not None:
            encoders["doa_tracks.csv"] = self._encode_doa_tracks
        return encoders

    def write(
        self,
        output_directory: str | os.PathLike[str],
        manifest: Mapping[str, bytes] | None = None,
        list_replaceable: Callable[[], Collection[str]] = tuple,
    ) -> list[str]:
        """Write the files to `output_directory`, and return their names. A failure leaves it as it was.

        manifest: further files by name, which list the others. list_replaceable: returns the names of an
        earlier run's files, which are removed.
        Raises InputError if any other file would be replaced, and OSError if writing fails.
        """
        directory, encoders, manifest = Path(output_directory), self.list_encoders(), manifest or {}
        with open_staging_directory(directory) as staging_directory:
            for name, encode in encoders.items():
                if name.endswith(".wav"):  # without a copy in memory
                    write_wav(staging_directory / name, self._signals[name], self.result.rate)
                else:
                    (staging_directory / name).write_bytes(encode())
            for name, data in manifest.items():
                (staging_directory / name).write_bytes(data)
            replaceable = list_replaceable()  # only now, since another run may have finished meanwhile
            check_no_collision(directory, [*encoders, *manifest], replaceable)
            for name in set(replaceable) - manifest.keys():
                (directory / name).unlink(missing_ok=True)
            for name in [*manifest, *encoders]:  # in this order, a kill leaves no file that is not listed
                (staging_directory / name).replace(directory / name)
        return [*encoders, *manifest]

    @cached_property
    def _signals(self) -> dict[str, Real]:
        result = self.result
        signals = {
            self.get_source_file_name(n): result.sources[:, column] for n, column in self.columns.items()
        }
        if np.ptp(result.residual) > MIN_RESIDUAL * np.ptp(result.sources):
            signals[f"residual.{self.audio_format}"] = result.residual
        if result.images is not None:
            for index, column in self.columns.items():
                signals[self.get_source_file_name(index, all_mics=True)] = result.images[column]
        return signals

    def _get_source_name(self, index: int) -> str:
        return (
            self.source_names[index].strip() if index < len(self.source_names) else ""
        ) or f"Source {index + 1}"

    def _get_activity(self) -> list[tuple[int, float, float]]:
        return [
            (index, start_s, end_s)
            for index, column in self.columns.items()
            for output, start_s, end_s in self.result.activity
            if output == column
        ]

    def _encode_signal(self, name: str) -> bytes:
        if name.endswith(".wav"):
            return encode_audio(self._signals[name], self.result.rate)
        return encode_audio(self._signals[name] * self.gain, self.result.rate, self.audio_format)

    def _encode_filters(self) -> bytes:
        filters, columns = self.result.filters, list(self.columns.values())
        return encode_filters(
            replace(self.result, filters=None if filters is None else filters[:, :, columns])
        )

    def _encode_doa_tracks(self) -> bytes:
        tracks, hop_s = self.result.doa_tracks_deg, self.result.doa_hop_s
        assert tracks is not None
        assert hop_s is not None
        rows = [["time_s", *(f"source_{index + 1}_azimuth_deg" for index in self.columns)]]
        for step, azimuths in enumerate(tracks[list(self.columns.values())].T.tolist()):
            rows.append(
                [f"{step * hop_s:.3f}", *("" if math.isnan(value) else f"{value:.1f}" for value in azimuths)]
            )
        return "".join(",".join(row) + "\n" for row in rows).encode()


def check_no_collision(directory: Path, names: Sequence[str], replaceable: Collection[str]) -> None:
    """Raise InputError if one of `names` exists in `directory` and is not among `replaceable`."""
    for name in names:
        if name not in replaceable and (directory / name).exists(follow_symlinks=False):
            raise InputError(
                f"{to_single_line(str(directory / name))} exists, "
                "and no run.json lists it as an earlier result, so "
                "it is not replaced. Move it, or choose another output directory."
            )
