"""The passes over a recording's raw samples. See `bsscore.dsp.preprocessing`."""

import math

from bsscore.kernels.compiler import jit_kernel
from bsscore.kernels.launch import Blocks, claim_block
from bsscore.util.arrays import Integer, Real


@jit_kernel
def accumulate_moments(blocks: Blocks, samples: Real, sums: Real, rows: Real) -> None:
    """Accumulate the channels' products in float64, in the lower triangle of `sums[block]`.

    An extra last channel is 0 in digital silence and 1 elsewhere, which yields the sums and the count.
    blocks: ranges of samples. samples: (samples, channels). sums: (blocks, channels + 1, channels + 1).
    rows: scratch, (channels + 1, chunk size).
    """
    n_channels, chunk_size = samples.shape[1], rows.shape[1]
    for _ in blocks.edges:
        block, start, stop = claim_block(blocks)
        for first in range(start, stop, chunk_size):
            chunk = samples[first : min(first + chunk_size, stop)]
            for t in range(len(chunk)):
                is_active = False
                for i in range(n_channels):
                    rows[i, t] = chunk[t, i]
                    is_active |= chunk[t, i] != 0
                rows[n_channels, t] = is_active
            for i in range(n_channels + 1):
                for j in range(i + 1):
                    product = 0.0
                    for t in range(len(chunk)):
                        product += rows[i, t] * rows[j, t]
                    sums[block, i, j] += product


@jit_kernel
def normalise_samples(
    blocks: Blocks, samples: Real, channels: Integer, mean: Real, gain: float, out: Real
) -> None:
    """`out = (samples - mean)[:, channels] * gain`, but digital silence stays zero."""
    for _ in blocks.edges:
        block = claim_block(blocks)
        chunk, target = samples[block[1] : block[2]], out[block[1] : block[2]]
        for t in range(len(chunk)):
            is_active = False
            for i in range(chunk.shape[1]):
                is_active |= chunk[t, i] != 0
            for k in range(len(channels)):
                target[t, k] = (chunk[t, channels[k]] - mean[channels[k]]) * gain if is_active else 0.0


@jit_kernel
def measure_frames(blocks: Blocks, samples: Real, frame_length: int, out: Real) -> None:
    """Write the arrays of `dsp.levels.Levels` to `out`, (6, channels, frames). blocks: ranges of frames."""
    for _ in blocks.edges:
        block = claim_block(blocks)
        for frame in range(block[1], block[2]):
            chunk = samples[frame * frame_length : (frame + 1) * frame_length]
            for i in range(samples.shape[1]):
                previous = samples[max(frame * frame_length - 1, 0), i]
                maximum = minimum = chunk[0, i]
                total = energy = step_energy = step_peak = 0.0
                n_repeats = 0
                for t in range(len(chunk)):
                    value = chunk[t, i]
                    step = float(value - previous) ** 2
                    total += value
                    energy += float(value) ** 2
                    step_energy += step
                    step_peak = step if step > step_peak else step_peak
                    maximum = value if value > maximum else maximum
                    minimum = value if value < minimum else minimum
                    n_repeats += value == previous
                    previous = value
                variance = energy / len(chunk) - (total / len(chunk)) ** 2
                out[0, i, frame] = variance if maximum > minimum and variance > 0 else 0.0
                out[1, i, frame], out[2, i, frame] = maximum, minimum
                out[3, i, frame], out[4, i, frame] = step_energy / len(chunk), math.sqrt(step_peak)
                out[5, i, frame] = n_repeats / len(chunk)


@jit_kernel
def interpolate_samples(
    blocks: Blocks, signal: Real, start: float, step: float, filters: Real, out: Real
) -> None:
    """`out[t] = signal(start + step * t)`, or 0 outside `signal`. blocks: ranges of `out`.

    filters: (phases + 1, taps), the interpolation filter for each fractional position from 0 to 1.
    """
    n_phases, n_taps = len(filters) - 1, filters.shape[1]
    for _ in blocks.edges:
        block = claim_block(blocks)
        for t in range(block[1], block[2]):
            position, total = start + step * t, 0.0
            if -0.5 < position < len(signal) - 0.5:
                index = math.floor(position)
                first = index + 1 - n_taps // 2
                window = signal[max(first, 0) : first + n_taps]
                taps = filters[int((position - index) * n_phases + 0.5), max(-first, 0) :]
                for k in range(len(window)):
                    total += window[k] * taps[k]
            out[t] = total
