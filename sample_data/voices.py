"""The texts of the speech samples, and their synthesis with Piper."""

import subprocess
from functools import cache

import numpy as np
from scipy.signal import resample_poly

from bsscore.util.arrays import Real

PIPER_RATE = 22050  # of all three voices
VOICES = {
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "john": "en/en_US/john/medium/en_US-john-medium.onnx",
    "cori": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}

# Three subjects with no word in common, so that a listener can identify the source of any leakage.
MONOLOGUES = {
    "ljspeech": [
        "Start with two cups of flour, a pinch of salt, and a little warm water.",
        "Knead the dough until it feels smooth.",
        "Then leave it by the window for an hour.",
        "Bake it in a very hot oven, until the crust turns golden.",
        "Serve it with butter and honey.",
    ],
    "john": [
        "The night train to the coast leaves from platform seven.",
        "It crosses the mountains just after midnight, and reaches the harbor at six.",
        "Please keep your ticket with you.",
        "Breakfast is served in the last carriage.",
        "We wish you a pleasant journey.",
    ],
    "cori": [
        "On a clear evening, look to the south, just above the trees.",
        "That steady yellow light is Saturn.",
        "Even a small telescope will show its rings.",
        "The light you see tonight left the planet more than an hour ago.",
        "Jupiter rises a little later.",
    ],
}

# (voice, seconds from the end of the previous turn, text). A negative gap is an interruption.
MEETING = [
    ("cori", 0.2, "Good morning, everyone. Shall we start with the garden on the roof?"),
    ("john", -1.6, "Yes, the soil arrived on Monday, but the lift is still broken."),
    ("ljspeech", -2.2, "We could carry it up the stairs, if six people help on Friday."),
    ("cori", -1.8, "Friday suits me. And who is going to order the seeds?"),
    ("john", -2.0, "I have tomatoes, beans, and far too much basil at home."),
    ("ljspeech", -2.2, "Then I will bring the watering cans, and something for lunch."),
    ("cori", -1.5, "Lovely. That was our shortest meeting this year."),
    ("john", -1.6, "Good, see you all on Friday."),
]
CONVERSATION = [
    ("cori", 0.4, "So, where shall we go on Saturday? The forecast says it will stay dry."),
    ("john", 0.4, "I would like to walk along the river, as far as the old mill."),
    ("ljspeech", -1.1, "Oh, that is nearly twenty kilometers! My boots are still wet from last time."),
    ("john", 0.3, "We could take the bus back."),
    ("cori", -0.7, "There is one every hour, until six in the evening."),
    ("ljspeech", 0.6, "All right. But only if we stop at the bakery by the bridge."),
    ("john", -1.2, "Of course, they have the best apple cake in town."),
    ("cori", 0.5, "Then let us meet at the station at nine. I will bring the map, and a flask of tea."),
    ("ljspeech", -1.4, "Could we make it half past nine?"),
    ("john", 0.3, "Half past nine is fine with me."),
    ("cori", -0.6, "Agreed. See you both on Saturday."),
]


@cache
def download_voice(voice: str) -> str:
    """Download the Piper model of `voice`, a key of `VOICES`, and return its path."""
    for suffix in ".json", "":
        command = ["hf", "download", "--quiet", "rhasspy/piper-voices", VOICES[voice] + suffix]
        path = subprocess.check_output(command, text=True).strip()
    return path


def synthesize_speech(voice: str, text: str, rate: int) -> Real:
    """Return `text` in `voice` at `rate` Hz, shape (n_samples,), with unit power."""
    # Piper runs as a program, since its ONNX runtime needs an older Python than bsscore.
    command = ["piper", "--model", download_voice(voice), "--output-raw"]
    utterance = np.frombuffer(subprocess.check_output(command, input=text.encode()), "<i2")
    signal: Real = resample_poly(utterance.astype(float), rate, PIPER_RATE)
    signal /= signal.std()
    return signal


def synthesize_monologue(voice: str, seconds: float, rate: int) -> Real:
    """Return as many whole sentences of `voice` as fit in `seconds`, with equal pauses.

    rate: Hz. Returns shape (n_samples,).
    """
    n_samples = round(seconds * rate)
    sentences = [synthesize_speech(voice, text, rate) for text in MONOLOGUES[voice]]
    while sum(len(sentence) + rate // 4 for sentence in sentences) > n_samples:
        sentences.pop()
    pause = np.zeros((n_samples - sum(map(len, sentences))) // len(sentences))
    onset = len(pause) * list(VOICES).index(voice) // 4  # staggered per talker
    track = np.concatenate([part for sentence in sentences for part in (sentence, pause)])
    padded: Real = np.pad(track, (onset, len(sentences)))[:n_samples]
    return padded


def synthesize_dialogue(
    script: list[tuple[str, float, str]], rate: int
) -> tuple[list[Real], tuple[tuple[int, float, float], ...]]:
    """Return the tracks and the turns of `script`, such as `MEETING`.

    The tracks are one per voice, at `rate` Hz, all of the same shape (n_samples,).
    A turn is (track index, start_s, end_s), without the utterance's leading and trailing silence.
    """
    utterances, end = [], 0
    for voice, gap_s, text in script:
        utterance = synthesize_speech(voice, text, rate)
        start = end + round(gap_s * rate)
        utterances.append((list(VOICES).index(voice), start, utterance))
        end = start + len(utterance)
    tracks, turns = [np.zeros(end + rate // 2) for _ in VOICES], []
    for index, start, utterance in utterances:
        tracks[index][start : start + len(utterance)] += utterance
        first, last = ((start + np.flatnonzero(np.abs(utterance) > 0.1)[[0, -1]]) / rate).round(2).tolist()
        turns.append((index, first, last))
    return tracks, tuple(turns)
