"""The numerical inner loops, in numba.

A spectrogram is stored as *planes*: float32 (bins, 2 * channels, frames), with each channel's real row
followed by its imaginary row, and the frames zero-padded to a multiple of `simd.STEP`. Loops over frames run
in float32 vectors; the small solves of each bin run in float64.

Kernels do not allocate, validate their arguments or hold the GIL. Parallel ones take a `Blocks` first,
and are started through `launch.launch_kernel`. In their shapes, `frames` is the padded frame count.
"""
