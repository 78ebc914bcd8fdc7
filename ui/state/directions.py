"""Estimates DOAs in the order that the sources have already."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from bsscore.comparison import Run, assign_rows
from bsscore.dsp.geometry import compute_angle_between_deg
from bsscore.separation.localization import find_directions
from bsscore.setups import Setup
from bsscore.util.errors import InputError


def estimate_ordered_doas(
    setup: Setup,
    runs: Sequence[Run],
    previous_azimuths_deg: Sequence[float],
    report_progress: Callable[[float], None],
) -> list[float]:
    """Return the azimuth in degrees of each source of `setup`, whose scene has a geometry.

    The order is that of the references; else of the rows of `runs`, on the same audio; else of the nearest
    of `previous_azimuths_deg`; else ascending.
    Raises InputError if the separation fails or finds no directions.
    """
    scene = setup.scene
    if scene.references is None and not runs:  # the order needs no separated signals
        assert scene.mic_positions_m is not None
        found_deg = find_directions(
            scene.samples,
            scene.rate,
            scene.mic_positions_m,
            setup.n_sources or len(setup.azimuths_deg or ()) or None,
            progress=lambda progress: report_progress(progress.fraction),
        )
        distances_deg = compute_angle_between_deg(np.reshape(previous_azimuths_deg, (-1, 1)), found_deg)
        order = linear_sum_assignment(distances_deg)[1].tolist()
        return [found_deg[index] for index in dict.fromkeys([*order, *range(len(found_deg))])]
    run = setup.run(lambda progress: report_progress(progress.fraction), score=False)
    if (azimuths_deg := run.separation.estimated_azimuths_deg) is None:
        raise InputError(" ".join(["No directions were found.", *run.separation.notes]))
    return [azimuths_deg[output] for output in assign_rows(run, scene, runs).rows if output is not None]
