"""BSS Eval v4 in images mode (Vincent et al., 2006), in closed form.

Let P_n project onto the filtered copies of reference s, and P onto those of all references. The subspaces
are nested, so the energies of the components of an estimate e follow from those of its two projections:

    SDR = |s|² / |e - s|²      SIR = |P_n e|² / (|P e|² - |P_n e|²)      SAR = |P e|² / (|e|² - |P e|²)

The SDR of `bss_eval_sources` forgives any such filter, and SI-SDR (Le Roux et al., 2019) forgives a gain g:

    sources SDR = |P_n e|² / (|e|² - |P_n e|²)      SI-SDR = |g s|² / |e - g s|²

The differences cancel for a good estimate. So e is split into g s + d, with the least-squares gain g. Both
subspaces contain g s, which leaves the same differences in d alone, whose energy is that of the error.
"""

from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

import numpy as np

from bsscore.metrics.projection import Projector
from bsscore.util.arrays import Real

_ENERGY_FLOOR = 1e-15  # relative to the estimate: float32 quantisation, which caps the ratios at 150 dB


def compute_bss_eval(
    reference: Real, estimate: Real, source_index: int, projector: Projector, correlations: Real
) -> dict[str, float]:
    """Return the five ratios of one estimate in dB, by metric key. SIR is NaN with only one reference.

    reference, estimate: shape (n_samples,). source_index: the index of `reference` in `projector`.
    correlations: `projector.correlate(estimate)`.
    """
    reference_correlations = projector.reference_correlations[source_index]
    reference_energy = reference_correlations[source_index, 0]
    gain = correlations[source_index, 0] / reference_energy
    error = np.multiply(reference, -gain, dtype=np.float64)
    error += estimate
    error_energy, scaled_energy = np.einsum("t,t", error, error), gain**2 * reference_energy
    error_correlations = correlations - gain * reference_correlations
    single_energy = projector.compute_single_energy(error_correlations, source_index)
    joint_energy = projector.compute_joint_energy(error_correlations)

    floor = _ENERGY_FLOOR * (scaled_energy + error_energy)
    with np.errstate(divide="ignore"):
        sir = (scaled_energy + single_energy) / max(joint_energy - single_energy, floor)
        ratios = {
            "sdr_db": reference_energy / (error_energy + (gain - 1) ** 2 * reference_energy),
            "sir_db": sir if len(correlations) > 1 else np.nan,
            "sar_db": (scaled_energy + joint_energy) / max(error_energy - joint_energy, floor),
            "si_sdr_db": max(scaled_energy, floor) / max(error_energy, floor),
            "sources_sdr_db": (scaled_energy + single_energy) / max(error_energy - single_energy, floor),
        }
        return {key: 10 * np.log10(ratio) for key, ratio in ratios.items()}


def load_museval() -> ModuleType:
    """Return the unmodified `museval.metrics`, loaded alone because `import museval` requires ffmpeg.

    Raises ModuleNotFoundError if museval is not installed.
    """
    package = find_spec("museval")
    if package and package.origin:
        spec = spec_from_file_location("museval_metrics", Path(package.origin).with_name("metrics.py"))
        if spec and spec.loader:
            module = module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    raise ModuleNotFoundError("museval is not installed. Install it with `pip install museval`.")
