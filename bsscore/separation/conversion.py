"""Convert the waveforms or the complex STFT that a method returns into an `Estimate`."""

import numpy as np

from bsscore.dsp.spectrogram import Spectrogram, correlate
from bsscore.methods.task import Estimate, MethodOutput, Task
from bsscore.separation.divergence import has_diverged
from bsscore.separation.validation import MAX_SOURCES
from bsscore.stft import from_planes, to_planes
from bsscore.util.arrays import Complex, Integer, Real
from bsscore.util.errors import InputError

_DEFAULT_WINDOW_MS = 128  # for waveforms from a method that computed no spectrogram
_DIAGONAL_LOADING = 1e-6  # relative to the outputs' total power in the bin


def convert_to_estimate(output: MethodOutput, task: Task, method: str) -> Estimate:
    """Return what the method called `method` returned or reported, as an `Estimate`.

    output: an `Estimate`, or the source images at `task.reference_mic`, on the scale of `task.samples`.
        Those are real (n_samples, n_outputs), or complex (n_bins, n_outputs, n_frames) in the STFT of the
        last call of `task.spectrogram`.
    Raises InputError if the type, the shape, the values or the scale are invalid.
    """
    if isinstance(output, Estimate):
        return output
    if not isinstance(output, np.ndarray) or output.dtype.kind not in "fc":
        description = f"dtype {output.dtype}" if isinstance(output, np.ndarray) else type(output).__name__
        raise InputError(
            f"{method} returned {description}. Return a float or complex NumPy array, or an Estimate; "
            "see docs/extending.md."
        )
    if not np.isfinite(output).all():
        raise InputError(f"{method} diverged: its outputs contain NaN or infinity. Try other settings.")
    if output.dtype.kind == "c":
        x = _recompute_spectrogram(task, method)
        expected_shapes = {(n_bins, x.n_frames) for n_bins in (x.n_bins, x.stft.n_bins)}
        is_valid = output.ndim == 3 and output.shape[::2] in expected_shapes
        _check_shape(output, is_valid, f"(n_bins={x.n_bins}, n_outputs, n_frames={x.n_frames})", task, method)
        return _create_image_estimate(
            x, to_planes(np.asarray(output[: x.n_bins], np.complex64)), task.reference_mic
        )
    is_valid = output.ndim == 2 and len(output) == len(task.samples)
    _check_shape(output, is_valid, f"(n_samples={len(task.samples)}, n_outputs)", task, method)
    waveforms = np.asarray(output, np.float32)
    if has_diverged(waveforms, task.samples[:, task.reference_mic], method):
        raise InputError(
            f"{method} returned waveforms that peak far above the reference microphone. "
            "Scale each to its source image in task.samples[:, task.reference_mic]."
        )
    x = _recompute_spectrogram(task, method) if task.stfts else task.spectrogram(window_ms=_DEFAULT_WINDOW_MS)
    return _create_image_estimate(x, x.stft.analyse(waveforms)[: x.n_bins], task.reference_mic)


def _recompute_spectrogram(task: Task, method: str) -> Spectrogram:
    if not task.stfts:
        raise InputError(
            f"{method} returned a complex array without calling task.spectrogram, so its STFT is unknown. "
            "Use task.spectrogram, or return waveforms."
        )
    return Spectrogram.from_samples(task.samples, task.stfts[-1])


def _check_shape(output: Real | Complex, is_valid: bool, expected: str, task: Task, method: str) -> None:
    minimum, maximum = task.given_source_count or 1, max(MAX_SOURCES, task.n_mics)
    if not (is_valid and minimum <= output.shape[1] <= maximum):
        raise InputError(
            f"{method} returned a {output.dtype} array of shape {output.shape}. "
            f"Return shape {expected}, with n_outputs from {minimum} to {maximum}."
        )


def _create_image_estimate(x: Spectrogram, planes: Real, reference_mic: int) -> Estimate:
    """planes: the source images at `reference_mic`, shape (n_bins, 2 * n_outputs, n_padded_frames).

    The images at the other microphones use the least-squares mixing matrix of each bin.
    """
    covariance, n_outputs = correlate(planes, planes), planes.shape[1] // 2
    loading = _DIAGONAL_LOADING * np.trace(covariance, axis1=1, axis2=2).real + x.noise_floor
    covariance += loading[:, None, None] * np.eye(n_outputs)
    transfer = np.linalg.solve(covariance, correlate(planes, x.planes)).conj()  # (n_bins, n_outputs, n_mics)
    transfer[:, :, reference_mic] = 1
    values = from_planes(planes, x.n_frames)

    def render_images(mic: int, outputs: Integer, out: Real) -> None:
        out[:] = to_planes(values[:, outputs] * transfer[:, outputs, mic, None].astype(np.complex64))

    return Estimate(x, n_outputs, render_images)
