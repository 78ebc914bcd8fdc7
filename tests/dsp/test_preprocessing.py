import numpy as np
import pytest

from bsscore import InputError, circle_array
from bsscore.dsp.preprocessing import preprocess_recording
from tests.support.mixtures import make_burst_scene


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(60))
def test_any_combination_of_faults_gives_finite_samples_or_an_input_error(seed):
    rng = np.random.default_rng(seed)
    rate, n_channels = int(rng.choice([1000, 2500, 8000, 11025])), int(rng.integers(2, 6))
    n_samples = int(rate * rng.choice([1, 1.013, 1.5, 3]))
    samples = make_burst_scene(n_samples, n_channels, seed, burst=rate // 10)
    for _ in range(rng.integers(4)):
        start, stop = np.sort(rng.integers(-n_samples // 4, 5 * n_samples // 4, 2).clip(0, n_samples - 1))
        channels = slice(*np.sort(rng.choice(n_channels + 1, 2, replace=False)))
        match rng.integers(5):
            case 0:
                samples[start:stop, channels] = 0
            case 1:
                samples[start, channels] = 500
            case 2:
                samples[:, channels] = np.roll(samples[:, channels], start // 2, axis=0)
            case 3:
                samples[start:stop, channels] *= 10.0 ** rng.integers(-5, 4)
            case 4:
                samples = samples.clip(-3, 4)
    positions = circle_array(n_channels, rng.choice([0.01, 0.1, 0.9])) if rng.integers(2) else None
    try:
        recording = preprocess_recording(samples, rate, positions, int(rng.integers(n_channels)))
    except InputError as error:
        assert str(error).startswith(("Channel", "The recording is silent", "No source"))
    else:
        assert np.isfinite(recording.samples).all() and recording.reference_mic in recording.channels
        assert len(recording.channels) >= 2 and 0.1 < np.abs(recording.samples).max() < 1000
