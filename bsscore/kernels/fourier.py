"""The STFT's transforms, with one frame in each vector lane.

Library FFTs require contiguous frames, and the methods require contiguous bins. Transforming across lanes
needs no transposition, which makes the consistency projection cheap enough for every iteration.

A signal is stored *folded* (in polyphase form), with shape
(channels, hop, hops), so that one sample of consecutive frames is contiguous.
A row of the FFT buffer holds `LANES` real frames as its real part and the next `LANES` as its imaginary part.
"""

from typing import NamedTuple

from bsscore.kernels.compiler import jit_inline, jit_kernel, jit_routine
from bsscore.kernels.launch import Blocks, claim_block
from bsscore.kernels.simd import LANES, STEP, load, prefetch, splat, store
from bsscore.util.arrays import Integer, Real

MAX_RADIX = 7
# Adjacent chunks of `STEP` frames overlap: START_SUM adds the even chunks, and FINISH_SUM the odd ones.
ANALYSE, START_SUM, FINISH_SUM = range(3)
_CACHED_ROWS = 128
_PREFETCH_ROWS = 32  # prefetch distance; the row stride is too large for the hardware prefetcher


class FftPlan(NamedTuple):
    """The precomputed tables for one window length."""

    radices: Integer  # their product is the length
    roots: Real  # (length, 2): cosine and sine of -2 pi k / length
    output_index: Integer  # the buffer row that holds output k
    window: Real
    synthesis_window: Real  # the synthesis window, divided by the length


@jit_inline
def _store_twiddled(z: Real, row: int, re: Real, im: Real, roots: Real, k: int) -> None:
    if k:
        re, im = re * roots[k, 0] - im * roots[k, 1], re * roots[k, 1] + im * roots[k, 0]
    store(z, row, 0, re), store(z, row, LANES, im)


@jit_inline
def _apply_butterflies(z: Real, start: int, radix: int, gap: int, stride: int, roots: Real) -> None:
    """Split the transform of `radix * gap` rows from `start` into `radix` transforms of `gap` rows."""
    length, root_step = len(roots), gap * stride
    for k in range(gap):
        a = start + k
        if radix == 4:
            b, c, d = a + gap, a + 2 * gap, a + 3 * gap
            ar, br, cr, dr = load(z, a, 0), load(z, b, 0), load(z, c, 0), load(z, d, 0)
            ai, bi, ci, di = (
                load(z, a, LANES),
                load(z, b, LANES),
                load(z, c, LANES),
                load(z, d, LANES),
            )
            ar, ai, cr, ci = ar + cr, ai + ci, ar - cr, ai - ci
            br, bi, dr, di = br + dr, bi + di, br - dr, bi - di
            store(z, a, 0, ar + br), store(z, a, LANES, ai + bi)
            _store_twiddled(z, b, cr + di, ci - dr, roots, k * stride)
            _store_twiddled(z, c, ar - br, ai - bi, roots, 2 * k * stride)
            _store_twiddled(z, d, cr - di, ci + dr, roots, 3 * k * stride)
            continue
        for q in range(radix):
            store(z, length + q, 0, load(z, a + q * gap, 0))
            store(z, length + q, LANES, load(z, a + q * gap, LANES))
        for p in range(radix):
            re, im, angle = load(z, length, 0), load(z, length, LANES), 0
            for q in range(1, radix):
                angle += p * root_step - (length if angle + p * root_step >= length else 0)
                qr, qi = load(z, length + q, 0), load(z, length + q, LANES)
                re += qr * roots[angle, 0] - qi * roots[angle, 1]
                im += qr * roots[angle, 1] + qi * roots[angle, 0]
            _store_twiddled(z, a + p * gap, re, im, roots, p * k * stride)


@jit_routine
def _compute_fft(z: Real, plan: FftPlan) -> None:
    """In place, by decimation in frequency. z: (length + MAX_RADIX, STEP); the last rows are scratch."""
    length = len(plan.output_index)
    for first in range(0, length, _CACHED_ROWS):  # depth first
        size = length
        for radix in plan.radices:
            gap, stride = size // radix, length // size
            for start in range(first + -first % size, min(first + _CACHED_ROWS, length), size):
                _apply_butterflies(z, start, radix, gap, stride, plan.roots)
            size = gap


@jit_inline
def _prefetch_frames(rows: Real, row: int, t: int) -> None:
    prefetch(rows, row, t), prefetch(rows, row, t + LANES), prefetch(rows, row, t + STEP - 1)


@jit_routine
def _analyse_frames(folded: Real, t: int, plan: FftPlan, planes: Real, channel: int, z: Real) -> None:
    length, phase, column = len(plan.output_index), 0, t
    prefetch_row = 2 * channel + _PREFETCH_ROWS * planes.shape[1]
    for n in range(length):
        _prefetch_frames(folded, phase + _PREFETCH_ROWS, column)
        half_window = plan.window[n] * 0.5
        store(z, n, 0, load(folded, phase, column) * half_window)
        store(z, n, LANES, load(folded, phase, column + LANES) * half_window)
        phase, column = (0, column + 1) if phase + 1 == len(folded) else (phase + 1, column)
    _compute_fft(z, plan)
    for k in range(len(planes)):  # the two real frames are the even and odd parts of the spectrum
        positive_row, negative_row, out = plan.output_index[k], plan.output_index[-k], planes[k]
        _prefetch_frames(out, prefetch_row, t), _prefetch_frames(out, prefetch_row + 1, t)
        ur, ui, dr, di = (
            load(z, positive_row, 0),
            load(z, positive_row, LANES),
            load(z, negative_row, 0),
            load(z, negative_row, LANES),
        )
        store(out, 2 * channel, t, ur + dr), store(out, 2 * channel, t + LANES, ui + di)
        store(out, 2 * channel + 1, t, ui - di), store(out, 2 * channel + 1, t + LANES, dr - ur)


@jit_routine
def _synthesise_frames(folded: Real, t: int, plan: FftPlan, planes: Real, channel: int, z: Real) -> None:
    length, phase, column = len(plan.output_index), 0, t
    prefetch_row = 2 * channel + _PREFETCH_ROWS * planes.shape[1]
    for k in range(len(planes), length - len(planes) + 1):
        store(z, k, 0, splat(0.0)), store(z, k, LANES, splat(0.0))
    for k in range(len(planes)):  # mirrored, so that the forward FFT inverts
        rows, mirror_bin = planes[k], length - k if k else 0
        _prefetch_frames(rows, prefetch_row, t), _prefetch_frames(rows, prefetch_row + 1, t)
        ar, br = load(rows, 2 * channel, t), load(rows, 2 * channel, t + LANES)
        ai, bi = load(rows, 2 * channel + 1, t), load(rows, 2 * channel + 1, t + LANES)
        if k == mirror_bin:
            ai = bi = splat(0.0)
        store(z, mirror_bin, 0, ar - bi), store(z, mirror_bin, LANES, br + ai)
        store(z, k, 0, ar + bi), store(z, k, LANES, br - ai)
    _compute_fft(z, plan)
    for n in range(length):
        _prefetch_frames(folded, phase + _PREFETCH_ROWS, column)
        for lane in (0, LANES):
            windowed = load(z, plan.output_index[n], lane) * plan.synthesis_window[n]
            store(folded, phase, column + lane, load(folded, phase, column + lane) + windowed)
        phase, column = (0, column + 1) if phase + 1 == len(folded) else (phase + 1, column)


@jit_kernel
def transform_frames(
    blocks: Blocks, starts: Integer, folded: Real, plan: FftPlan, planes: Real, step: int, z: Real
) -> None:
    """Run the STFT from `folded` to `planes`, or overlap-add the inverse from `planes` into `folded`.

    blocks: ranges of jobs; a job is one channel's `STEP` frames from one of the frame indices `starts`.
    folded: (channels, hop, hops). planes: (bins, 2 * channels, frames); may hold only the lower bins.
    step: ANALYSE, START_SUM or FINISH_SUM. z: FFT buffer, (length + MAX_RADIX, STEP).
    """
    for _ in blocks.edges:
        block = claim_block(blocks)
        for job in range(block[1], block[2]):
            channel, t = job // len(starts), starts[job % len(starts)]
            signal = folded[channel]
            for phase in range(len(signal) if step == START_SUM else 0):
                for column in range(t, signal.shape[1] if t == starts[-1] else t + 2 * STEP, LANES):
                    store(signal, phase, column, splat(0.0))
            if step == ANALYSE:
                _analyse_frames(signal, t, plan, planes, channel, z)
            else:
                _synthesise_frames(signal, t, plan, planes, channel, z)


@jit_kernel
def fold_samples(blocks: Blocks, samples: Real, folded: Real, left_padding: int, unfold: bool) -> None:
    """Copy `samples` into `folded` at an offset of `left_padding` samples, or the reverse if `unfold`.

    blocks: ranges of hops. samples: (samples, channels). folded: (channels, hop, hops).
    """
    hop = folded.shape[1]
    for _ in blocks.edges:
        block = claim_block(blocks)
        for first in range(block[1], block[2], STEP):
            for phase in range(0, hop, STEP):  # square tiles, so that both sides stay in the cache
                for column in range(first, min(first + STEP, block[2])):
                    origin = column * hop - left_padding
                    start, stop = max(phase, -origin), min(phase + STEP, hop, len(samples) - origin)
                    for channel in range(samples.shape[1] if start < stop else 0):
                        signal = samples[origin + start : origin + stop, channel]
                        row = folded[channel, start:stop, column]
                        for k in range(len(row)):
                            if unfold:
                                signal[k] = row[k]
                            else:
                                row[k] = signal[k]
