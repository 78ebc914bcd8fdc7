"""Validate references, a mixture and estimates, and compute every metric."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from bsscore.metrics import extras
from bsscore.metrics.scores import EXTRA_METRICS, METRICS, UNPROCESSED, Scores
from bsscore.references import SILENCE_ENERGY_RATIO, check_references, select_channel
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError
from bsscore.util.limits import check_memory
from bsscore.util.text import format_count
from bsscore.util.validation import to_full_scale

# These import SciPy or numba, which are slow and are not needed to store or display Scores.
lazy from bsscore.metrics.bss_eval import compute_bss_eval
lazy from bsscore.metrics.delay import find_delay, format_delay_notes, remove_delay
lazy from bsscore.metrics.matching import match_estimates
lazy from bsscore.metrics.oracle import apply_oracle_wiener_mask
lazy from bsscore.metrics.projection import Projector
lazy from bsscore.metrics.reference_checks import Mismatch, find_mismatches, format_level

VARIANT = (
    "BSS Eval v4 (museval), images mode, whole signal, 512-tap filters, best-SIR order, reference microphone"
)
MIN_COMPENSATION_DB = 1.0  # a delay or a level that costs less is not reported
_ORACLE_BYTES_PER_SAMPLE = 48


def evaluate(
    references: Real,
    estimates: Real,
    mixture: Real,
    reference_mic: int = 0,
    *,
    rate: int | None = None,
    extra_metrics: Collection[str] = (),
) -> Scores:
    """Score one separation. `Scorer` describes the arguments and errors, and is faster for several.

    >>> references = np.random.default_rng(0).normal(size=(2, 8000))
    >>> estimates = (references[::-1] + 0.1 * references).T
    >>> scores = evaluate(references, estimates, references.sum(axis=0))
    >>> scores.order, scores.sdr_improvement_db.round().tolist()
    ((1, 0), [20.0, 20.0])
    """
    return Scorer(references, mixture, reference_mic, rate=rate, extra_metrics=extra_metrics).score(estimates)


class Scorer:
    """Scores any number of separations of one mixture. Thread-safe.

    references: shape (n_sources, n_samples, n_channels) or (n_sources, n_samples).
    mixture: shape (n_samples, n_channels) or (n_samples,). reference_mic: channel index, from 0.
    names: of the references, for messages.
    check_fit: False computes every metric on the signals as given, without looking for a mismatch or a delay.
    extra_metrics: keys of `EXTRA_METRICS`. rate: Hz; needed only by those and by `apply_oracle_mask`.

    A metric that does not apply to a reference (dry, rescaled, shifted or silent) is NaN, with a note.
    Raises InputError if the shapes disagree, a reference is repeated, or no reference can be scored.
    """

    def __init__(
        self,
        references: Real,
        mixture: Real,
        reference_mic: int = 0,
        *,
        names: Sequence[str] = (),
        check_fit: bool = True,
        rate: int | None = None,
        extra_metrics: Collection[str] = (),
    ) -> None:
        extras.check_extra_metrics(extra_metrics)
        references, mixture = _select_reference_mic(
            np.asarray(references), np.asarray(mixture), reference_mic
        )
        check_memory(estimate_scoring_bytes(*references.shape))
        self._rate, self._extra_metrics, self._check_fit = rate, tuple(extra_metrics), check_fit
        # float32 halves the memory. Normalising the peak to about 1 keeps its range safe.
        self._gain = np.float32(2.0 ** -np.frexp(float(np.abs(mixture).max()))[1])
        references, self._mixture = self._apply_gain(references), self._apply_gain(mixture)
        self._labels = [
            f"Reference {n + 1}" + (f" ({names[n]})" if names else "") for n in range(len(references))
        ]
        # The projector spans only the references that are not silent: `_rows[i]` is the row of its i-th.
        self._rows = _list_active_rows(references)
        self._references = references if len(self._rows) == len(references) else references[self._rows]
        check_references(self._references, [self._labels[row] for row in self._rows])
        self._projector = Projector(self._references)
        silence = Mismatch("is silent", "Omit it, or choose an excerpt in which it is active.", False)
        self._mismatches = {row: silence for row in range(len(references)) if row not in self._rows}
        if check_fit:
            found = find_mismatches(self._references, self._mixture, self._projector, reference_mic)
            self._mismatches |= {self._rows[i]: mismatch for i, mismatch in found.items()}
        self._reference_notes = self._format_reference_notes()
        if all(row in self._mismatches and not self._mismatches[row].is_usable for row in self._rows):
            raise InputError(" ".join(self._reference_notes))
        matched = [(self._mixture, self._projector.correlate(self._mixture))] * len(self._rows)
        self.unprocessed = self._score_matched([0] * len(references), matched, None)

    def score(self, estimates: Real) -> Scores:
        """Return the scores of `estimates`, shape (n_samples, n_estimates), at the reference microphone.

        Surplus and silent estimates are ignored. With too few, an unmatched reference is scored against the
        estimate in which its SIR is best, so that a missed source lowers the mean. An estimate's constant
        delay is compensated, and a wrong level is reported, each with a note.

        Raises InputError if `estimates` has the wrong shape, is not finite or is entirely silent.
        """
        signals = self._prepare_estimates(np.asarray(estimates))
        correlations = {
            k: self._projector.correlate(signal) for k, signal in enumerate(signals) if signal.any()
        }
        if not correlations:
            raise InputError("Every estimate is silent, so there is nothing to score. Check the files.")
        delays = {k: self._compensate_delay(signals[k], correlations[k]) for k in correlations}
        matches = match_estimates(signals, correlations, self._projector)
        order = self._complete_order(matches, len(signals))
        scores = self._score_matched(
            order, [(signals[k], correlations[k]) for k in matches], self.unprocessed
        )
        delay_notes = format_delay_notes({k: delays[k] for k in matches}, "The scores compensate for that.")
        return replace(scores, notes=(*scores.notes, *delay_notes), baselines={UNPROCESSED: self.unprocessed})

    @property
    def has_source_images(self) -> bool:
        """Whether every reference that is not silent is a source image of the mixture."""
        return not any(row in self._mismatches for row in self._rows)

    def apply_oracle_mask(self) -> Real:
        """Return the outputs of the oracle Wiener mask, shape (n_samples, n_references).

        Raises InputError without `rate`, or unless `has_source_images`.
        """
        if not self.has_source_images:
            raise InputError(f"The oracle Wiener mask needs source images. {self._reference_notes[0]}")
        check_memory((_ORACLE_BYTES_PER_SAMPLE + 8 * len(self._labels)) * len(self._mixture))
        outputs = np.zeros((len(self._mixture), len(self._labels)), np.float32)
        outputs[:, self._rows] = apply_oracle_wiener_mask(self._references, self._mixture, self._get_rate())
        outputs /= self._gain
        return outputs

    def _compute_metrics(self, source_index: int, estimate: Real, correlations: Real) -> dict[str, float]:
        """Every metric but the improvements, by key, for one reference and its matched estimate."""
        reference = self._references[source_index]
        speech_metrics = {
            option: extras.compute_speech_metric(option, reference, estimate, self._get_rate())
            for option in self._extra_metrics
            if option != "framewise"
        }
        ratios = compute_bss_eval(reference, estimate, source_index, self._projector, correlations)
        return ratios | speech_metrics

    def _score_matched(
        self, order: Sequence[int], matched: Sequence[tuple[Real, Real]], unprocessed: Scores | None
    ) -> Scores:
        """matched[i]: the estimate of the projector's reference i, and its correlations."""
        results = [self._compute_metrics(i, *pair) for i, pair in enumerate(matched)]
        values = {key: self._expand_rows([result[key] for result in results], key) for key in results[0]}
        if "framewise" in self._extra_metrics:
            estimates = np.stack([estimate for estimate, _ in matched])
            framewise = extras.compute_framewise_sdr(self._references, estimates, self._get_rate())
            medians = [np.nan if np.isnan(frames).all() else np.nanmedian(frames) for frames in framewise]
            values["framewise_sdr_db"] = self._expand_rows(framewise, "median_sdr_db")
            values["median_sdr_db"] = self._expand_rows(medians, "median_sdr_db")
        for key, metric in METRICS.items():
            if base_key := metric.improvement_of:
                with np.errstate(invalid="ignore"):  # both are infinite if the mixture is its only source
                    values[key] = values[base_key] - getattr(unprocessed, base_key, values[base_key])
        notes = [*self._reference_notes]
        for option in self._extra_metrics:
            metric = EXTRA_METRICS[option]
            applies = ~np.isnan(self._expand_rows([0.0] * len(matched), metric.key))
            if (np.isnan(values[metric.key]) & applies).any():
                notes.append(f"{metric.label} has empty values: {extras.MISSING_VALUE_REASONS[option]}.")
        level_mismatch_db = np.full(len(order), np.nan)
        for i, (row, (_, correlations)) in enumerate(zip(self._rows, matched, strict=True)):
            gain = correlations[i, 0] / self._projector.reference_correlations[i, i, 0]
            if _is_level_mismatch(gain, values["sdr_db"][row], values["si_sdr_db"][row]):
                level_mismatch_db[row] = level_db = 20 * np.log10(abs(gain))
                cause = "has the opposite polarity to" if gain < 0 else f"is {format_level(level_db)} than"
                notes.append(
                    f"Estimate {order[row] + 1} {cause} reference {row + 1}, which lowers SDR and SDRi "
                    "but not SI-SDR or sources SDR."
                )
        return Scores.from_values(order, notes=tuple(notes), level_mismatch_db=level_mismatch_db, **values)

    def _expand_rows(self, values: Sequence[float] | Real, key: str) -> Real:
        """Place the projector's references in their rows, with NaN where the metric `key` does not apply."""
        expanded = np.full((len(self._labels), *np.shape(values)[1:]), np.nan)
        expanded[self._rows] = values
        for row, mismatch in self._mismatches.items():
            if not mismatch.is_usable or METRICS[key].ground_truth == "images":
                expanded[row] = np.nan
        return expanded

    def _format_reference_notes(self) -> list[str]:
        """One note for each distinct mismatch."""
        rows_by_mismatch: dict[Mismatch, list[int]] = {}
        for row, mismatch in sorted(self._mismatches.items()):
            rows_by_mismatch.setdefault(mismatch, []).append(row)
        notes = []
        for mismatch, (first, *others) in rows_by_mismatch.items():
            effect = "its SDR and SDRi are empty" if mismatch.is_usable else "it is not scored"
            suffix = f" (likewise {', '.join(str(row + 1) for row in others)})" if others else ""
            notes.append(f"{self._labels[first]} {mismatch.cause}, so {effect}{suffix}. {mismatch.remedy}")
        return notes

    def _compensate_delay(self, estimate: Real, correlations: Real) -> int:
        """Align `estimate` with the mixture, in place, if it then fits better. Returns the delay, or 0."""
        if not self._check_fit or not (delay := find_delay(estimate, self._mixture)):
            return 0
        aligned = remove_delay(estimate, delay)
        if not aligned.any():
            return 0
        aligned_correlations = self._projector.correlate(aligned)
        aligned_fit_db = self._compute_best_fit(aligned, aligned_correlations)
        if aligned_fit_db - self._compute_best_fit(estimate, correlations) < MIN_COMPENSATION_DB:
            return 0
        estimate[:], correlations[:] = aligned, aligned_correlations
        return delay

    def _compute_best_fit(self, estimate: Real, correlations: Real) -> float:
        """The highest SI-SDR over the references, in dB; for a filtered reference, the sources SDR."""
        filtered_rows = {row for row, mismatch in self._mismatches.items() if mismatch.is_filtered}
        return max(
            compute_bss_eval(self._references[i], estimate, i, self._projector, correlations)[
                "sources_sdr_db" if row in filtered_rows else "si_sdr_db"
            ]
            for i, row in enumerate(self._rows)
        )

    def _complete_order(self, matches: Sequence[int], n_estimates: int) -> list[int]:
        """Give each silent reference an unmatched estimate, preferably that of its index, else the last."""
        estimate_by_row = dict(zip(self._rows, matches, strict=True))
        for row in range(len(self._labels)):
            free = [k for k in range(n_estimates) if k not in estimate_by_row.values()] or [n_estimates - 1]
            estimate_by_row.setdefault(row, row if row in free else free[0])
        return [estimate_by_row[row] for row in range(len(self._labels))]

    def _get_rate(self) -> int:
        if self._rate is None:
            raise InputError("extra_metrics and the oracle mask need the sample rate. Pass rate, in Hz.")
        return self._rate

    def _apply_gain(self, signals: Real) -> Real:
        return np.multiply(signals, self._gain, dtype=np.float32, order="C", casting="unsafe")

    def _prepare_estimates(self, estimates: Real) -> Real:
        """Validate and normalise. Returns shape (n_estimates, n_samples)."""
        n_samples = self._references.shape[1]
        if estimates.ndim not in (1, 2) or len(estimates) != n_samples:
            raise InputError(
                f"estimates has shape {estimates.shape}. "
                f"It must be (samples, sources), with the mixture's {n_samples} samples."
            )
        if not np.isfinite(estimates).all():
            raise InputError("The estimates contain NaN or infinite samples. Separate or export them again.")
        return self._apply_gain(to_full_scale(estimates).reshape(n_samples, -1).T)


def _is_level_mismatch(gain: float, sdr_db: float, si_sdr_db: float) -> bool:
    """Whether an estimate's `gain` re its reference causes a substantial part of its error.

    The gain of a poor estimate deviates by chance, and that is small against the rest of its error.
    """
    if not si_sdr_db > sdr_db + MIN_COMPENSATION_DB or 0.9 < gain < 1.1:
        return False
    return bool((1 - gain) ** 2 > 0.25 * gain**2 * 10 ** (-si_sdr_db / 10))


def _list_active_rows(references: Real) -> list[int]:
    """The references that are not silent; all of them if none is, for `check_references` to reject."""
    energies = np.einsum("nt,nt->n", references, references, dtype=np.float64)
    is_silent = np.isfinite(energies) & (energies <= SILENCE_ENERGY_RATIO * energies.max(initial=0))
    return np.flatnonzero(~is_silent | is_silent.all() | ~np.isfinite(energies.sum())).tolist()


def estimate_scoring_bytes(n_sources: int, n_samples: int) -> int:
    """Return the peak memory of a `Scorer` and one `score` call, for references of this shape."""
    return Projector.estimate_bytes(n_sources, n_samples) + 4 * n_samples * (3 * n_sources + 4)


def _select_reference_mic(references: Real, mixture: Real, reference_mic: int) -> tuple[Real, Real]:
    """Validate the shapes. Returns the references (n_sources, n_samples) and the mixture (n_samples,)."""
    if mixture.ndim not in (1, 2) or references.ndim not in (2, 3) or references.shape[1] != len(mixture):
        raise InputError(
            f"references has shape {references.shape} and mixture {mixture.shape}. They must be "
            "(sources, samples, channels) and (samples, channels), of equal length; see `fit_references`."
        )
    mixture = mixture[:, None] if mixture.ndim == 1 else mixture
    references = np.atleast_3d(references)
    if references.shape[2] not in (1, mixture.shape[1]):
        raise InputError(
            f"The references have {references.shape[2]} channels and the mixture "
            f"{format_count(mixture.shape[1], 'channel')}. Give them as mono, or with the mixture's channels."
        )
    mixture = select_channel(mixture, reference_mic)
    if not np.isfinite(mixture).all() or not mixture.any():
        raise InputError(
            f"Microphone {reference_mic + 1} is silent or contains NaN. Choose another reference microphone."
        )
    return to_full_scale(select_channel(references, reference_mic)), to_full_scale(mixture)
