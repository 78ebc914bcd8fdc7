"""Results that no registered method produced: another tool's outputs, and the baselines."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from bsscore.audio import PathLike, audio_files, read_audio
from bsscore.comparison import Run
from bsscore.metrics.scene_scorer import SceneScorer
from bsscore.metrics.scores import BASELINES, UNPROCESSED
from bsscore.references import fit_signal, select_channel
from bsscore.scene import Scene
from bsscore.separation.result import Separation
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError
from bsscore.util.text import to_single_line
from bsscore.util.validation import to_full_scale
lazy from bsscore.metrics.delay import find_delay, format_delay_notes, remove_delay

EXTERNAL_METHOD = "external"  # `Run.method` of another tool's outputs
MAX_ESTIMATES = 64

type DecodedFile = tuple[str, Real, int]  # name, samples and sample rate


def read_estimates(source: PathLike | Iterable[PathLike]) -> list[DecodedFile]:
    """Decode a file, a directory, or a list of either, in natural sort order. Raises as `read_audio` does."""
    return [(path.name, *read_audio(path)) for path in audio_files(source)]


def fit_estimates(
    files: Iterable[DecodedFile], scene: Scene, reference_mic: int = 0
) -> tuple[list[str], Real]:
    """Convert another tool's output files to the sample rate and length of `scene`.

    files: the channels of a single file are sources. Of several files each is one source, either mono or
        at every microphone, of which the channel index `reference_mic` is used.
    Returns each source's name, and the sources, shape (n_samples, n_sources).
    Raises InputError as `fit_signal` does, or unless there are 1 to MAX_ESTIMATES sources.
    """
    files = [(to_single_line(name), samples, rate) for name, samples, rate in files]
    if len(files) == 1 and files[0][1].ndim == 2 and files[0][1].shape[1] > 1:
        name, samples, rate = files[0]
        files = [(f"{name}, channel {n + 1}", channel, rate) for n, channel in enumerate(samples.T)]
    if not 1 <= len(files) <= MAX_ESTIMATES:
        raise InputError(f"A result needs 1 to {MAX_ESTIMATES} sources, not {len(files)}.")
    images = (fit_signal(name, samples, rate, scene.samples, scene.rate) for name, samples, rate in files)
    signals = [select_channel(image, reference_mic) for image in images]
    return [name for name, _, _ in files], np.stack(signals, axis=1)


def create_external_run(
    label: str, sources: Real, scene: Scene, *, reference_mic: int = 0, score: bool = True
) -> Run:
    """Return another tool's outputs as a column of a `Comparison` of `scene`.

    label: the column's title. sources: shape (n_samples, n_sources), at the scene's rate and length.
    reference_mic: the channel index at which they estimate the sources. score: False leaves `scores` None.
    A source's constant delay against the mixture is removed, with a note, so that it plays in sync.
    Raises InputError if `sources` has another shape, is not finite or is silent, or ScoringError.

    >>> from bsscore.samples import load_sample
    >>> scene = load_sample("talkers")
    >>> create_external_run("mynet", scene.references[::-1, :, 0].T, scene).scores.order
    (2, 1, 0)
    """
    sources, label = np.array(to_full_scale(np.asarray(sources)), np.float32), to_single_line(label)
    if sources.ndim != 2 or len(sources) != len(scene.samples) or not 1 <= sources.shape[1] <= MAX_ESTIMATES:
        raise InputError(
            f"sources has shape {sources.shape}. It must be ({len(scene.samples)}, n_sources), "
            f"with 1 to {MAX_ESTIMATES} sources."
        )
    if not np.isfinite(sources).all() or not sources.any():
        raise InputError(f"The sources of {label} are silent, or contain NaN or infinity. Export them again.")
    mixture, delays = to_full_scale(select_channel(scene.samples, reference_mic)), {}
    references = [] if scene.references is None else list(select_channel(scene.references, reference_mic))
    for k, source in enumerate(sources.T):
        # An estimate of a dry reference precedes the mixture, and must keep that timing.
        if (delay := find_delay(source, mixture)) and not any(
            _is_aligned(source, delay, reference) for reference in references
        ):
            source[:], delays[k] = remove_delay(source, delay), delay
    notes = format_delay_notes(delays, "That delay is removed, for listening and for scoring.")
    separation = replace(wrap_sources(EXTERNAL_METHOD, sources, scene, reference_mic), notes=tuple(notes))
    scores = SceneScorer(scene).score(separation) if score else None
    return Run(label or "Uploaded", EXTERNAL_METHOD, {}, separation, scores)


def create_baseline_run(name: str, scene: Scene, scorer: SceneScorer | None = None) -> Run:
    """Return the scored run of the baseline `name`, a key of `BASELINES`, at the first microphone.

    scorer: of this scene, to reuse. Raises InputError if the scene's references do not allow it.
    """
    if scene.references is None:
        raise InputError(f"The baseline {name} needs references, which {scene.name} does not have.")
    scorer = scorer or SceneScorer(scene)
    if name == UNPROCESSED:
        sources = np.repeat(to_full_scale(scene.samples[:, :1]), len(scene.references), axis=1)
    else:
        sources = scorer.get_scorer(0).apply_oracle_mask()
    separation = wrap_sources(name, sources, scene)
    return Run(BASELINES[name], name, {}, separation, scorer.score(separation))


def wrap_sources(method: str, sources: Real, scene: Scene, reference_mic: int = 0) -> Separation:
    """Return `sources`, shape (n_samples, n_sources), as a `Separation` of `scene` with no run time."""
    residual = to_full_scale(select_channel(scene.samples, reference_mic)) - sources.sum(axis=1)
    own_order = tuple(range(sources.shape[1]))
    return Separation(
        sources, residual, scene.rate, method, {}, reference_mic=reference_mic, own_order=own_order
    )


def _is_aligned(source: Real, delay: int, reference: Real) -> bool:
    """Whether `source` is mostly `reference`, and would be less so after removing `delay`."""
    source, reference = source.astype(float), reference.astype(float)
    correlation = abs(source @ reference)
    threshold = 0.5 * np.linalg.norm(source) * np.linalg.norm(reference)
    return bool(correlation > threshold and correlation > abs(remove_delay(source, delay) @ reference))
