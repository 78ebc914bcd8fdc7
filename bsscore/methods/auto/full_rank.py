"""The filter for turn-taking, moving or underdetermined sources: FCA, gated by the clustering's activity."""

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from bsscore.dsp.spectrogram import Spectrogram
from bsscore.methods.auto.clustering import Clustering
from bsscore.methods.cacgmm import Cacgmm
from bsscore.methods.covariance import Whitening, compute_power
from bsscore.methods.fca import Fca
from bsscore.methods.task import Estimate, Task
from bsscore.util.arrays import Integer, Real

_N_MASK_ITERATIONS, _N_SEGMENT_ITERATIONS = 4, 5
_MIN_PRIOR, _NOISE_PRIOR = 0.03, 0.3  # relative to the mean frame count
_NOISE_QUANTILE, _NOISE_GAIN = 0.08, 0.7  # the noise starts at this multiple of this quantile of the power
_WEIGHT_QUANTILE = 0.3  # weaker points count less in the masks' covariances


class FullRankFilter:
    """A cACGMM with the clustering's priors gives masks, from which FCA starts. The last component is noise.

    x: the spectrogram to fit. times_s: the time in the recording of each of its padded frames.
    """

    def __init__(self, x: Spectrogram, times_s: Real, clustering: Clustering) -> None:
        self._owners, self._n_sources = np.append(clustering.owners, -1), clustering.n_sources
        self._times_s = clustering.times_s
        width = 2 * int(x.stft.length / x.stft.rate / (4 * self._times_s[0])) + 1  # half of a window
        counts = clustering.frame_counts / clustering.frame_counts.sum(axis=0).mean()
        activity = maximum_filter1d(clustering.activity, width, axis=1)
        priors = (uniform_filter1d(counts, width, axis=1).clip(0) + _MIN_PRIOR) * activity
        self._activity = np.pad(activity, [(0, 1), (0, 0)], constant_values=1)
        self._priors = np.pad(priors, [(0, 1), (0, 0)], constant_values=_NOISE_PRIOR)

        whitening = Whitening.from_covariance(x.compute_covariance())
        planes, frames = whitening.transform_planes(x), self._find_frames(times_s)
        power = compute_power(planes)
        quantiles = np.quantile(
            power[:, x.active_frame_mask[0] > 0], (_NOISE_QUANTILE, _WEIGHT_QUANTILE), axis=1
        )
        self._noise_floor, knee = quantiles[..., None].astype(np.float32)
        masks = Cacgmm(planes, power / (power + knee + np.float32(1e-9)), self._priors[:, frames])
        for _ in range(_N_MASK_ITERATIONS):
            masks.update_covariances()
        self._fca = self._start_fca(x, whitening, masks, power, self._activity[:, frames])

    def fit_model(self, task: Task, n_iterations: int) -> Estimate:
        """Run FCA, report each iteration to `task`, and return the multichannel Wiener estimate."""
        estimate = self._fca.create_estimate(self._owners, self._n_sources)
        for iteration in range(1, n_iterations + 1):
            task.report(iteration / n_iterations, self._fca.update_model(), lambda: estimate)
        return estimate

    def separate_segment(self, x: Spectrogram, times_s: Real) -> Estimate:
        """Return the estimate for another segment. Only its variances are fitted."""
        frames, whitening = self._find_frames(times_s), self._fca.whitening
        present, planes = np.flatnonzero(self._activity[:, frames].any(axis=1)), whitening.transform_planes(x)
        power, selection = compute_power(planes), np.ix_(present, frames)
        masks = Cacgmm(planes, power, self._priors[selection], self._fca.covariances.take(present, axis=1))
        fca = self._start_fca(x, whitening, masks, power, self._activity[selection])
        for _ in range(_N_SEGMENT_ITERATIONS):
            fca.update_model(update_covariances=False)
        return fca.create_estimate(self._owners[present], self._n_sources)

    def _find_frames(self, times_s: Real) -> Integer:
        frames: Integer = np.searchsorted(self._times_s[:-1], times_s - self._times_s[0] / 2)
        return frames

    def _start_fca(
        self, x: Spectrogram, whitening: Whitening, masks: Cacgmm, power: Real, activity: Real
    ) -> Fca:
        variances = masks.compute_sums(keep_posteriors=True).posteriors
        variances *= power
        variances[-1] = _NOISE_GAIN * self._noise_floor
        return Fca(x, whitening, masks.planes, masks.covariances, variances, activity)
