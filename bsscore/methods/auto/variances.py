"""A source model computed from the source's own estimate.

The variance at a time-frequency point combines a local mean of the power with a non-local mean: the power at
the same frequency in the most similar frames. The non-local mean does not reproduce this frame's own error,
and it transfers information from the well-separated harmonics to the low bins, where a small array has little
spatial resolution.
"""

import numpy as np

from bsscore.dsp.spectrogram import Spectrogram
from bsscore.kernels import variances
from bsscore.kernels.launch import launch_kernel, split_range
from bsscore.kernels.simd import STEP, empty, zeros
from bsscore.util.arrays import Real
from bsscore.util.threads import run_in_parallel

_SIMILARITY_MAX_HZ = 2000  # frames are compared below this
_N_NEIGHBOURS = 8
_SEARCH_FRAMES = 256  # frames per neighbour search, which keeps the time linear in the length


class Variances:
    """The source variances of `x`. `values` has shape (n_sources + 1, n_bins, n_padded_frames).

    Each has unit mean, and the last is stationary noise.
    levels: fixed mean powers, shape (n_sources, n_bins), where `x` is a segment of the recording.
    """

    def __init__(self, x: Spectrogram, n_sources: int, levels: Real | None = None) -> None:
        self.x, self.updates_levels = x, levels is None
        self.levels = empty(n_sources, x.n_bins) if levels is None else levels
        self.values = empty(n_sources + 1, x.n_bins, x.planes.shape[2])
        self.values[-1] = 1
        padded_power = zeros(self.values[:-1].size + 2 * STEP)  # smoothing reads one value past each end
        self.power: Real = padded_power[STEP:-STEP].reshape(n_sources, x.n_bins, -1)

    def fit_sources(self, planes: Real, nonlocal_weight: float) -> None:
        """Update `values` from the source estimates `planes`, shape (n_bins, 2 * n_sources, n_padded_frames).

        nonlocal_weight: the weight of the non-local mean, from 0 to 1.
        """
        x, bin_edges = self.x, split_range(self.x.n_bins, 4)
        n_sources, _, n_frames = self.power.shape
        launch_kernel(
            variances.compute_relative_power,
            bin_edges,
            planes,
            self.levels,
            x.n_active_frames * self.updates_levels,
            self.power,
        )
        launch_kernel(
            variances.smooth_power,
            split_range(n_sources * n_frames // STEP),
            self.power,
            1.0 - nonlocal_weight,
            self.values,
        )
        low_band = self.power[:, : np.searchsorted(x.frequencies_hz, _SIMILARITY_MAX_HZ)]
        features = empty(*low_band.shape)
        run_in_parallel(lambda n: np.sqrt(np.sqrt(low_band[n] + 1e-3), out=features[n]), n_sources)
        frame_edges = np.linspace(0, n_frames // STEP, -(-n_frames // _SEARCH_FRAMES) + 1).astype(int) * STEP
        products = [empty(n_sources, size, size) for size in np.diff(frame_edges)]
        for start, block in zip(frame_edges, products, strict=False):
            launch_kernel(
                variances.compute_frame_products, split_range(block.shape[1], 4), features, start, block
            )

        def compute_block_weights(index: int) -> None:
            active_frame_mask = x.active_frame_mask[0, frame_edges[index] : frame_edges[index + 1]]
            np.multiply(
                _compute_nonlocal_weights(products[index], active_frame_mask),
                nonlocal_weight,
                out=products[index],
            )

        run_in_parallel(compute_block_weights, len(products))
        for start, weights in zip(frame_edges, products, strict=False):
            launch_kernel(variances.add_nonlocal_mean, bin_edges, self.power, weights, start, self.values)


def _compute_nonlocal_weights(products: Real, active_frame_mask: Real) -> Real:
    """Return non-local means weights, shape (n_sources, n_frames, n_frames), normalised over axis 1.

    A frame and its adjacent frames are excluded from its own mean.
    """
    frames = np.arange(len(active_frame_mask))
    excluded_mask = (np.abs(frames[:, None] - frames) < 2) | (active_frame_mask == 0)
    distances = products.diagonal(axis1=1, axis2=2)[:, None] - 2 * products + excluded_mask * np.float32(1e9)
    distances -= distances.min(axis=2, keepdims=True)
    bandwidth = np.partition(distances, _N_NEIGHBOURS, axis=2)[..., _N_NEIGHBOURS, None] + 1e-9
    weights = np.exp(-2 * np.minimum(distances / bandwidth, 10))
    weights *= weights >= 1e-3
    normalised: Real = weights / weights.sum(axis=2, keepdims=True)
    return normalised.swapaxes(1, 2)
