"""Source variances from the current source estimates. See `methods.auto.variances`."""

from bsscore.kernels.compiler import jit_kernel
from bsscore.kernels.launch import Blocks, claim_block
from bsscore.kernels.products import multiply_matrices, sum_row
from bsscore.kernels.simd import LANES, STEP, load, splat, store
from bsscore.util.arrays import Real

NEAR_DECAY, FAR_DECAY = 0.7, 0.98  # per bin, of the two exponential smoothers along frequency
CENTRE_WEIGHT, NEAR_WEIGHT, FAR_WEIGHT = 0.25, 0.65, 0.1  # of the bin itself and of the two smoothers
ADJACENT_WEIGHT = 0.2  # the weight of each adjacent frame
FLOOR = 1e-4


@jit_kernel
def compute_relative_power(blocks: Blocks, planes: Real, levels: Real, n_frames: float, out: Real) -> None:
    """Set `out[n, f] = |planes[f, n]|^2 / levels[n, f]`.

    blocks: ranges of bins. levels: (sources, bins). out: (sources, bins, frames).
    n_frames: if non-zero, `levels` is first set to the power's sum divided by it.
    """
    for _ in blocks.edges:
        block = claim_block(blocks)
        for f in range(block[1], block[2]):
            for n in range(len(out)):
                y, power = planes[f], out[n]
                for t in range(0, y.shape[1], LANES):
                    re, im = load(y, 2 * n, t), load(y, 2 * n + 1, t)
                    store(power, f, t, re * re + im * im + 1e-20)
                if n_frames:
                    levels[n, f] = sum_row(power, f) / n_frames
                scale = 1 / levels[n, f]
                for t in range(0, y.shape[1], LANES):
                    store(power, f, t, load(power, f, t) * scale + 1e-12)


@jit_kernel
def smooth_power(blocks: Blocks, power: Real, weight: float, out: Real) -> None:
    """`out = FLOOR + weight * power`, smoothed along both axes. Blocks count sources times `STEP` frames.

    power, out: (sources, bins, frames). `power` needs one readable element before and after its memory.
    """
    n_bins, n_steps = power.shape[1], power.shape[2] // STEP
    near_gain = weight * NEAR_WEIGHT * (1 - NEAR_DECAY) / (1 + NEAR_DECAY)
    far_gain = weight * FAR_WEIGHT * (1 - FAR_DECAY) / (1 + FAR_DECAY)
    for _ in blocks.edges:
        block = claim_block(blocks)
        for job in range(2 * block[1], 2 * block[2]):
            source, t = job // (2 * n_steps), job % (2 * n_steps) * LANES
            p, v = power[source], out[source]
            for descending in range(2):
                near = far = splat(0.0)
                for step in range(n_bins):
                    f = n_bins - 1 - step if descending else step
                    centre = (1 - 2 * ADJACENT_WEIGHT) * load(p, f, t) + ADJACENT_WEIGHT * (
                        load(p, f, t - 1) + load(p, f, t + 1)
                    )
                    centre_term = centre * (weight * CENTRE_WEIGHT + near_gain + far_gain) + FLOOR
                    store(
                        v,
                        f,
                        t,
                        near_gain * near + far_gain * far + (load(v, f, t) if descending else centre_term),
                    )
                    near, far = NEAR_DECAY * (near + centre), FAR_DECAY * (far + centre)


@jit_kernel
def compute_frame_products(blocks: Blocks, features: Real, first: int, out: Real) -> None:
    """`out[n, s, t]`: the inner product of frames `first + s` and `first + t`. Blocks count `s`.

    features: (sources, features, frames). BLAS does not guarantee identical bits across thread counts.
    """
    for _ in blocks.edges:
        _, start, stop = claim_block(blocks)
        for n in range(len(out)):
            frames = features[n, :, first : first + out.shape[2]]
            multiply_matrices(out[n, start:stop], frames[:, start:stop].T, frames, False)


@jit_kernel
def add_nonlocal_mean(blocks: Blocks, power: Real, weights: Real, first: int, out: Real) -> None:
    """Add `power @ weights` to `out`, for the frames from `first` on. weights: (sources, frames, frames)."""
    frames = slice(first, first + weights.shape[2])
    for _ in blocks.edges:
        _, start, stop = claim_block(blocks)
        for n in range(len(weights)):
            multiply_matrices(out[n, start:stop, frames], power[n, start:stop, frames], weights[n], True)
