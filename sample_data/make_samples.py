"""Generate the audio in this directory. See README.md."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile

from bsscore.demos.sample import write_sample_comparison
from bsscore.dsp.geometry import circle_array, line_array
from bsscore.formats.rttm import Turn
from bsscore.room import Room
from bsscore.samples import DRY_SOURCES, SAMPLES
from bsscore.scene import encode_scene_files
from bsscore.simulate import simulate_scene
from bsscore.util.arrays import Real
from sample_data import music, voices

OUTPUT_DIRECTORY = Path(__file__).resolve().parent
RATE = 16000
SECONDS = 18

TALKERS_ROOM = Room(
    size_m=(6.2, 4.8, 2.9),
    rt60_s=0.18,
    mic_positions_m=line_array(3, 0.05),
    array_at_m=(2.9, 2.0, 1.4),
    azimuths_deg=(30, 90, 150),
    distances_m=(1.0, 1.0, 1.0),
)
DUO_ROOM = Room(
    size_m=(7.4, 5.6, 3.2),
    rt60_s=0.22,
    mic_positions_m=line_array(2, 0.06),
    array_at_m=(3.5, 2.3, 1.3),
    azimuths_deg=(50, 130),
    distances_m=(1.0, 1.0),
)
MEETING_ROOM = Room(
    size_m=(5.8, 4.6, 2.8),
    rt60_s=0.25,
    mic_positions_m=circle_array(6, 0.05),
    array_at_m=(2.7, 2.2, 1.1),
    azimuths_deg=(40, 160, 280),
    distances_m=(1.0, 1.2, 1.0),
)
CONVERSATION_ROOM = Room(
    size_m=(5.4, 4.4, 2.7),
    rt60_s=0.2,
    mic_positions_m=line_array(2, 0.08),
    array_at_m=(2.6, 1.9, 1.1),
    azimuths_deg=(35, 85, 140),
    distances_m=(0.9, 1.0, 0.9),
)


def write_flac(path: Path, samples: Real) -> None:
    """Write `samples`, shape (n_samples,) or (n_samples, n_channels), to `path` as 16-bit FLAC at `RATE`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, RATE, subtype="PCM_16", compression_level=1)


def write_sample(
    name: str,
    dry: list[Real],
    room: Room,
    snr_db: float,
    content: str,
    turns: tuple[Turn, ...] | None = None,
) -> None:
    """Simulate `dry`, each of shape (n_samples,), in `room`, and write the scene directory `name`.

    turns: for activity.rttm. A scene with turns is long, so its references are mono and 14-bit.
    """
    scene = simulate_scene([(signal, RATE) for signal in dry], room, snr_db=snr_db, content=content)
    assert scene.references is not None
    directory = OUTPUT_DIRECTORY / name
    write_flac(directory / "mixture.flac", scene.samples)
    for number, image in enumerate(scene.references, start=1):
        reference = np.rint(image[:, 0] * 2**13) / 2**13 if turns else image
        write_flac(directory / "references" / f"{number}.flac", reference)
    files = encode_scene_files(replace(scene, name=name, activity=turns))
    metadata = json.loads(files["scene.json"]) | {"synthetic": True}
    (directory / "scene.json").write_text(json.dumps(metadata) + "\n", encoding="utf-8")
    if turns:
        (directory / "activity.rttm").write_bytes(files["activity.rttm"])


def write_dry_sources(content: str, signals: list[Real]) -> None:
    """Write `signals`, each of shape (n_samples,), as the `DRY_SOURCES` of `content`."""
    for name, signal in zip(DRY_SOURCES[content], signals, strict=True):
        write_flac(OUTPUT_DIRECTORY / "dry" / f"{name}.flac", 0.7 * signal / np.abs(signal).max())


def main(names: list[str]) -> None:
    """Regenerate the sample scenes in `names`, with their dry sources."""
    if "talkers" in names:
        talkers = [voices.synthesize_monologue(voice, SECONDS, RATE) for voice in voices.VOICES]
        write_dry_sources("speech", talkers)
        write_sample("talkers", talkers, TALKERS_ROOM, 22, "speech")
        write_sample_comparison()
    if "duo" in names:
        duo = [music.synthesize_guitar(RATE), music.synthesize_drums(RATE)]
        write_dry_sources("music", duo)
        write_sample("duo", duo, DUO_ROOM, 35, "music")
    if "meeting" in names:
        tracks, _ = voices.synthesize_dialogue(voices.MEETING, RATE)
        write_sample("meeting", tracks, MEETING_ROOM, 25, "speech")
    if "conversation" in names:
        tracks, turns = voices.synthesize_dialogue(voices.CONVERSATION, RATE)
        write_sample("conversation", tracks, CONVERSATION_ROOM, 35, "speech", turns)


if __name__ == "__main__":
    main(sys.argv[1:] or list(SAMPLES))
