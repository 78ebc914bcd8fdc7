"""A waltz in D for fingerpicked guitar and drums, composed for this project and synthesised."""

import math

import numpy as np
from scipy.signal import butter, sosfilt

from bsscore.util.arrays import Real

BEAT_S = 0.46
SECONDS = 18

# MIDI notes, one chord to a bar of three beats, bass first.
D, A, B_MINOR = (50, 57, 62, 66), (45, 57, 61, 64), (47, 54, 59, 62)
G, E_MINOR = (43, 55, 59, 62), (40, 55, 59, 64)
CHORDS = [D, A, B_MINOR, G, D, E_MINOR, G, A, G, E_MINOR, A, D]
PICKING = (0, 1, 2, 3, 2, 1)  # strings of the chord, in quavers
# In every fourth bar the guitar plays one short chord and the drums play a fill.
BREAK_BARS = (3, 7, 11)
GUITAR_SOLO_BARS = (0, 8)

# (MIDI note or None for a rest, beats)
MELODY = [
    (74, 1), (69, 1), (74, 1), (76, 1.5), (74, 0.5), (73, 1), (74, 1), (78, 1), (81, 1), (79, 0.6),
    (None, 2.4),
    (78, 1.5), (76, 0.5), (74, 1), (71, 1), (76, 1), (79, 1), (79, 1), (78, 1), (74, 1), (76, 0.6),
    (None, 2.4),
    (83, 1.5), (81, 0.5), (79, 1), (79, 0.5), (78, 0.5), (76, 1), (71, 1), (69, 1), (73, 1), (76, 1),
    (74, 4),
]  # fmt: skip

# membrane frequency in Hz (0: none) and decay in s; noise band in Hz, decay in s and level
DRUMS = {
    "bass": (75, 0.08, (60, 900), 0.04, 0.35),
    "tom": (135, 0.13, (120, 1800), 0.04, 0.25),
    "snare": (190, 0.04, (250, 3500), 0.075, 0.5),
    "shaker": (0, 1, (3500, 7500), 0.035, 0.13),
}
MEMBRANE_MODES = (1, 1.59, 2.14, 2.65)  # frequency ratios of a circular membrane
Stroke = tuple[str, float, float]  # drum, beat in the bar, velocity
SHAKER_PATTERN: list[Stroke] = [("shaker", quaver / 2, 1 - 0.3 * (quaver % 2)) for quaver in range(6)]
GROOVE: list[Stroke] = [
    ("bass", 0, 1),
    ("snare", 1, 0.7),
    ("snare", 1.75, 0.3),
    ("snare", 2, 0.8),
    *SHAKER_PATTERN,
]
FILL: list[Stroke] = [
    ("bass", 0, 1),
    *[("snare", 1 + n / 4, 0.8) for n in range(4)],
    ("tom", 2, 1),
    ("tom", 2.5, 0.9),
]


def convert_midi_to_hz(note: int) -> float:
    """Return the equal-tempered frequency of the MIDI `note`."""
    return 440 * math.exp2((note - 69) / 12)


def synthesize_string_note(note: int, seconds: float, rate: int, rng: np.random.Generator) -> Real:
    """Return the MIDI `note` at `rate` Hz, shape (n_samples,), for a string plucked at 1/7 of its length.

    Higher partials are weaker and decay faster.
    """
    t = np.arange(round(seconds * rate)) / rate
    k = np.arange(1, int(0.45 * rate / convert_midi_to_hz(note)))[:, None]
    frequencies_hz = convert_midi_to_hz(note) * k * np.sqrt(1 + 1e-5 * k**2)
    partials = np.sin(np.pi * k / 7.3) / k**1.15 * np.exp(-t * (2.2 + frequencies_hz / 900))
    string = (partials * np.sin(2 * np.pi * frequencies_hz * t)).sum(axis=0)
    attack_noise = 0.07 * rng.standard_normal(len(t)) * np.exp(-t / 0.012)
    tone: Real = (string + attack_noise) * np.minimum(1, t / 0.002) * np.minimum(1, t[::-1] / 0.08)
    return tone


def synthesize_drum_stroke(drum: str, rate: int, rng: np.random.Generator) -> Real:
    """Return a stroke of `drum` at `rate` Hz, shape (n_samples,): modes of falling pitch, plus noise."""
    membrane_hz, membrane_decay_s, band_hz, noise_decay_s, noise_level = DRUMS[drum]
    t = np.arange(round(0.6 * rate)) / rate
    phase = 2 * np.pi * membrane_hz * np.cumsum(1 + 0.5 * np.exp(-t / 0.02)) / rate
    membrane = sum(
        np.sin(mode * phase) * np.exp(-t * mode / membrane_decay_s) / mode**2 for mode in MEMBRANE_MODES
    )
    band_noise = sosfilt(butter(1, band_hz, "bandpass", fs=rate, output="sos"), rng.standard_normal(len(t)))
    noise = noise_level * band_noise / band_noise.std() * np.exp(-t / noise_decay_s)
    tone: Real = (membrane + noise) * np.minimum(1, t / 0.001) * np.minimum(1, t[::-1] / 0.1)
    return tone


def add_note(track: Real, beat: float, tone: Real, rate: int, rng: np.random.Generator) -> None:
    """Add `tone` to `track` in place at `beat`, with random jitter in onset and gain. rate: Hz."""
    start = round((0.1 + beat * BEAT_S + rng.normal(0, 0.005)) * rate)
    track[start : start + len(tone)] += rng.uniform(0.8, 1) * tone


def synthesize_guitar(rate: int) -> Real:
    """Return the guitar stem at `rate` Hz, shape (n_samples,)."""
    rng, track = np.random.default_rng(1), np.zeros(SECONDS * rate)
    for bar, chord in enumerate(CHORDS):
        if bar in BREAK_BARS:
            sustain_beats = 5 if bar == len(CHORDS) - 1 else 0.9
            notes = [(string / 20, note, sustain_beats) for string, note in enumerate(chord)]
        else:  # each string is sustained until the chord changes
            notes = [(quaver / 2, chord[string], 3.3 - quaver / 2) for quaver, string in enumerate(PICKING)]
        for beat, note, sustain_beats in notes:
            add_note(
                track,
                3 * bar + beat,
                synthesize_string_note(note, sustain_beats * BEAT_S, rate, rng),
                rate,
                rng,
            )
    beat = 0.0
    for tone, beats in MELODY:
        if tone is not None:
            add_note(
                track, beat, 1.8 * synthesize_string_note(tone, (beats + 0.4) * BEAT_S, rate, rng), rate, rng
            )
        beat += beats
    return track


def synthesize_drums(rate: int) -> Real:
    """Return the drum stem at `rate` Hz, shape (n_samples,)."""
    rng, track = np.random.default_rng(2), np.zeros(SECONDS * rate)
    bars: list[list[Stroke]] = [
        FILL if bar in BREAK_BARS else [] if bar in GUITAR_SOLO_BARS else GROOVE
        for bar in range(len(CHORDS) - 1)
    ]
    bars.append([("bass", 0, 1), ("snare", 0, 0.8)])
    for bar, strokes in enumerate(bars):
        for drum, beat, velocity in strokes:
            add_note(track, 3 * bar + beat, velocity * synthesize_drum_stroke(drum, rate, rng), rate, rng)
    return track
