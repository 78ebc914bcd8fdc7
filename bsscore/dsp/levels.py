"""Level statistics of each channel in short frames, from one pass over the samples."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from bsscore.kernels.launch import launch_kernel, split_range
from bsscore.kernels.samples import measure_frames
from bsscore.util.arrays import Integer, Real

FRAME_S = 0.01


@dataclass(frozen=True, eq=False)
class Levels:
    """Each array has shape (n_channels, n_frames). A step is the difference of two consecutive samples."""

    frame_length: int
    power: Real  # the variance
    maximum: Real
    minimum: Real
    step_power: Real
    step_peak: Real
    repeat_fraction: Real  # of the steps that are zero

    @classmethod
    def from_samples(cls, samples: Real, rate: int) -> Levels:
        """Measure `samples`, C-contiguous float32 (n_samples, n_channels). rate: in Hz."""
        frame_length = round(FRAME_S * rate)
        statistics = np.empty((6, samples.shape[1], -(-len(samples) // frame_length)), np.float32)
        launch_kernel(measure_frames, split_range(statistics.shape[2]), samples, frame_length, statistics)
        return cls(frame_length, *statistics)

    def select_blocks(self, n_blocks: int, block_length: int) -> Integer:
        """Return the first sample of the most active block in each of up to `n_blocks` equal parts.

        block_length: in samples. A block is active if all its channels are, which avoids dropouts.
        """
        n_frames = -(-block_length // self.frame_length)
        activity = np.cumsum((self.power**0.25).mean(axis=0) + (self.power**0.25).min(axis=0), dtype=float)
        n_blocks = max(min(n_blocks, (len(activity) - 1) // n_frames), 1)
        edges = np.arange(n_blocks + 1) * (len(activity) - 1) // n_blocks
        sums = np.append(activity[n_frames:] - activity[:-n_frames], 0)
        starts = [a + sums[a : max(b - n_frames, a) + 1].argmax() for a, b in pairwise(edges)]
        return np.array(starts) * self.frame_length


def pool_frames(values: Real, n_frames: int) -> Real:
    """Return the means of `values`, (n_channels, frames), over whole groups of `n_frames` frames."""
    n_groups = values.shape[1] // n_frames
    means: Real = values[:, : n_groups * n_frames].reshape(len(values), n_groups, n_frames).mean(axis=2)
    return means
