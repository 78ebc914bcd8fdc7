"""The images SDR, estimated from the mixture and the outputs by an ensemble of small neural networks."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from bsscore.dsp.channel_selection import select_usable_channels
from bsscore.metrics.estimation_features import compute_features
from bsscore.separation.validation import check_integer
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError
from bsscore.util.validation import check_array, to_full_scale

MODEL_PATH = Path(__file__).with_name("estimation_model.npz")
SDR_RANGE_DB = (-10, 25)
MIN_DURATION_S = 1
_MAX_OUTPUTS = 32
_COVARIANCE_SAMPLES = 2**16
_MAX_PEAK_RATIO = 1e4  # of the outputs to the mixture; keeps the features within float32


def estimate_sdr(samples: ArrayLike, rate: int, sources: ArrayLike, reference_mic: int = 0) -> Real:
    """Return the estimated images SDR of each output, in dB: shape (n_sources,). Needs no references.

    See `estimate_sdr_interval` for the parameters and errors.
    """
    return estimate_sdr_interval(samples, rate, sources, reference_mic)[0]


def estimate_sdr_interval(
    samples: ArrayLike, rate: int, sources: ArrayLike, reference_mic: int = 0
) -> tuple[Real, Real]:
    """Return each output's estimated images SDR and the half-width of its 90 % interval, in dB.

    samples: the mixture, shape (n_samples, n_channels); floats, or PCM integers. rate: in Hz.
    sources: the outputs at the mixture's scale, shape (n_samples, n_sources).
    reference_mic: the channel, from 0, at which `sources` estimate the source images.
    Both results have shape (n_sources,). The estimate is within `SDR_RANGE_DB`. A silent output has an SDR
    of exactly 0 dB, with a half-width of 0.
    Raises InputError if an array is invalid or not finite, or the mixture has fewer than 2 usable channels,
    is shorter than `MIN_DURATION_S` or is silent at `reference_mic`.
    """
    mixture = to_full_scale(check_array(samples, rate))
    reference_mic = check_integer(reference_mic, "reference_mic", 0, mixture.shape[1] - 1)
    outputs = _check_sources(sources, len(mixture))
    if len(mixture) < MIN_DURATION_S * rate:
        raise InputError(
            f"The recording lasts {len(mixture) / rate:.2g} s. The SDR estimate needs {MIN_DURATION_S} s."
        )
    mixture_peak, output_peak = (
        max(float(signal.max()), -float(signal.min())) for signal in (mixture, outputs)
    )
    if not np.isfinite([mixture_peak, output_peak]).all():
        raise InputError("samples or sources contains NaN or infinity. Give finite values.")
    if output_peak > _MAX_PEAK_RATIO * mixture_peak:
        raise InputError(
            f"sources peaks at {output_peak:.3g} and samples at {mixture_peak:.3g}. Give both at one scale."
        )
    mixture, reference_mic = _drop_unusable_channels(mixture, reference_mic)
    is_active = np.array([output.any() for output in outputs.T])
    estimates_db, half_widths_db = np.zeros((2, len(is_active)))
    if is_active.any():
        active_outputs = outputs if is_active.all() else outputs[:, is_active]
        features = compute_features(mixture, int(rate), active_outputs, reference_mic)
        estimates_db[is_active], half_widths_db[is_active] = predict_interval(_load_model(), features)
    return estimates_db, half_widths_db


def predict_interval(model: Mapping[str, Real], features: Real) -> tuple[Real, Real]:
    """Return the estimates and half-widths, in dB, for `features` of shape (n_rows, n_features).

    model: the arrays of `MODEL_PATH`. The half-width is log-linear in the features.
    """
    inputs = (np.clip(features, model["minimum"], model["maximum"]) - model["mean"]) / model["deviation"]
    hidden = np.maximum(0, inputs @ model["hidden_weights"] + model["hidden_biases"])
    estimates_db = np.clip(hidden @ model["output_weights"] + model["output_bias"], *SDR_RANGE_DB)
    return estimates_db, np.exp(inputs @ model["width_weights"] + model["width_bias"])


def _drop_unusable_channels(mixture: Real, reference_mic: int) -> tuple[Real, int]:
    """Return `mixture` without silent and duplicate channels, and the new index of `reference_mic`."""
    covariance = np.cov(mixture[:: 1 + len(mixture) // _COVARIANCE_SAMPLES].T)
    channels, duplicates, _ = select_usable_channels(covariance)
    original = duplicates.get(reference_mic, reference_mic)
    if original not in channels:
        raise InputError(f"The recording is silent at reference_mic={reference_mic}. Choose another channel.")
    index = channels.index(original)
    channels[index] = reference_mic
    return mixture if len(channels) == mixture.shape[1] else mixture[:, channels], index


def _check_sources(sources: ArrayLike, n_samples: int) -> Real:
    expected = f"Give real numbers of shape ({n_samples}, n_sources), with 1 to {_MAX_OUTPUTS} sources."
    try:
        array = np.asarray(sources)
    except ValueError:
        raise InputError(f"sources is not a regular array. {expected}") from None
    has_shape = array.ndim == 2 and len(array) == n_samples and 1 <= array.shape[1] <= _MAX_OUTPUTS
    if array.dtype.kind not in "fiu" or not has_shape:
        raise InputError(f"sources has shape {array.shape} and type {array.dtype}. {expected}")
    return to_full_scale(array)


@cache
def _load_model() -> dict[str, Real]:
    with np.load(MODEL_PATH) as arrays:
        return dict(arrays)
