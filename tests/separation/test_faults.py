"""The faults of docs/faults.md, on simulated scenes."""

from functools import cache

import numpy as np
import pytest
from scipy.ndimage import uniform_filter1d
from scipy.signal import resample

from bsscore import InputError, circle_array, line_array, separate
from bsscore.dsp.doa import compute_spatial_spectrum
from bsscore.dsp.geometry import ambisonic_array, compute_angle_between_deg
from bsscore.dsp.preprocessing import preprocess_recording
from bsscore.samples import load_dry
from bsscore.simulate import random_scene
from tests.support.mixtures import compute_sdr_improvement_db, make_measured_scene
from tests.support.recordings import make_recording

RATE = 16000
ARRAYS = {"circle": circle_array(4, 0.08), "line": line_array(4, 0.04), "pair": line_array(2, 0.06)}
pytestmark = pytest.mark.slow


@cache
def get_scene(array="circle"):
    return random_scene(2, n_sources=2, mic_positions_m=ARRAYS[array], rt60_s=(0.2, 0.25), snr_db=30)


def run_method(samples, method="iva", **options):
    return separate(samples, RATE, method, **{"n_sources": 2, "window_ms": 128} | options)


@cache
def get_baseline_db():
    improvement_db = compute_sdr_improvement_db(get_scene(), run_method(get_scene().samples).sources)
    assert improvement_db > 5
    return improvement_db


def overwrite_samples(index, values, array="circle"):
    samples = get_scene(array).samples.copy()
    samples[index] = values
    return samples


def delay_channels(samples, channels, offset_s, drift_ppm):
    """Resample by FFT oversampling, independently of the library's interpolator."""
    delayed, times = samples.copy(), np.arange(len(samples))
    for channel in channels:
        oversampled = resample(samples[:, channel], 32 * len(samples))
        positions = 32 * (times - offset_s * RATE) / (1 + 1e-6 * drift_ppm)
        delayed[:, channel] = np.interp(positions, np.arange(len(oversampled)), oversampled, 0, 0)
    return delayed


def create_noise(shape, scale):
    return scale * np.random.default_rng(0).standard_normal(shape)


def create_processed_channel(samples):
    beam = samples.mean(axis=1)
    return np.roll(0.05 * beam / np.sqrt(uniform_filter1d(beam**2, 6000) + 0.01 * beam.var()), 500)


FAULTS = {
    "dropout": (lambda: overwrite_samples(np.s_[50_000:54_000, 2], 0), "Channel 3: 1 dropout of 0.2"),
    "reference dropout": (lambda: overwrite_samples(np.s_[:5000, 0], 0), "Channel 1: 1 dropout"),
    "recorder dropout": (lambda: overwrite_samples(np.s_[90_000:93_000, 2:], 0), "Channels 3, 4: 1 dropout"),
    "hiss": (
        lambda: overwrite_samples(np.s_[20_000:28_000, 1], create_noise(8000, 1e-5)),
        "1 dropout of 0.5",
    ),
    "lost packet": (lambda: overwrite_samples(np.s_[70_010:70_074, 1], 0), "1 dropout of 0.004 s"),
    "dead channel": (lambda: overwrite_samples(np.s_[60_000:, 3], 0), "Channel 4 drops out for 6"),
    "click": (
        lambda: overwrite_samples(np.s_[33_333:33_335], create_noise((2, 4), 30)),
        "1 click, from 2.08",
    ),
    "burst": (
        lambda: overwrite_samples(np.s_[40_000:42_000, 1], create_noise(2000, 3)),
        "Channel 2: 1 burst",
    ),
    "clipping": (lambda: (x := get_scene().samples).clip(-0.5 * x.max(), 0.5 * x.max()), "clipping in"),
    "offset": (
        lambda: delay_channels(get_scene().samples, [2, 3], 0.05, 0),
        "Channels 3, 4: another recorder",
    ),
    "drift": (lambda: delay_channels(get_scene().samples, [3], 0, 20), "Channel 4: another recorder"),
    "both": (lambda: delay_channels(get_scene().samples, [1, 2, 3], -0.3, -130), "Channels 2, 3, 4: another"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_is_named_and_costs_under_1_db(fault):
    make_samples, note = FAULTS[fault]
    result = run_method(make_samples())
    assert len(result.notes) == 1 and note in result.notes[0]
    assert compute_sdr_improvement_db(get_scene(), result.sources) > get_baseline_db() - 1


def test_method_receives_silence_in_a_gap_and_the_output_is_filled():
    samples = FAULTS["reference dropout"][0]()
    samples[50_000:56_000, 1] = 0
    assert not preprocess_recording(samples, RATE).samples[50_000:56_000].any()
    expected, actual = (
        run_method(x).sources[50_000:56_000].sum(axis=1) for x in (get_scene().samples, samples)
    )
    assert np.var(actual - expected) < 0.1 * np.var(expected)


def test_declipping_reduces_the_error_by_6_db():
    samples = get_scene().samples
    samples = samples[: 3 * RATE]
    clipped = samples.clip(*np.quantile(samples, [0.005, 0.995]))
    recording = preprocess_recording(clipped, RATE)
    assert np.var(recording.samples * recording.scale - samples) < 0.25 * np.var(clipped - samples)


def test_too_little_intact_signal_raises_input_error():
    with pytest.raises(InputError, match=r"dropout.* Only 0\.\d+ s remain"):
        run_method(overwrite_samples(np.s_[12_000:, 1], 0, "pair"))


@pytest.mark.parametrize(("offset_s", "drift_ppm"), [(0.03, 0), (-2.2, 0), (0, 9), (0.6, 250)])
def test_clock_is_estimated(offset_s, drift_ppm):
    samples = delay_channels(get_scene("pair").samples, [1], offset_s, drift_ppm)
    clock = preprocess_recording(samples, RATE).clocks[1]
    assert clock.offset / RATE == pytest.approx(offset_s, abs=3e-4)
    assert 1e6 * clock.drift == pytest.approx(drift_ppm, abs=0.7)


def test_directions_and_images_after_synchronisation():
    scene = get_scene()
    samples = delay_channels(scene.samples, [0, 1], 0.2, 40)
    options = {"mic_positions_m": scene.mic_positions_m, "reference_mic": 2, "all_mics": True}
    result = run_method(samples, n_sources=4, **options)
    errors_deg = compute_angle_between_deg(np.array(scene.azimuths_deg)[:, None], result.azimuths_deg)
    assert errors_deg.min(axis=1).max() < 6
    errors = (result.images.sum(axis=0) - samples)[RATE:-RATE]
    assert np.all(errors.var(axis=0) < 1e-3 * samples.var(axis=0))


def test_two_mono_recorders_give_no_direction():
    scene = get_scene("pair")
    result = run_method(delay_channels(scene.samples, [1], 0.1, 0), mic_positions_m=scene.mic_positions_m)
    assert result.azimuths_deg is None and "acoustic delay" in result.notes[-1]


@pytest.mark.parametrize(
    ("make_channel", "note"),
    [
        (create_processed_channel, "is a processed output"),
        (lambda x: x.mean(axis=1), "is a mix"),
        (lambda x: np.roll(x.sum(axis=1), 700), "is a mix"),
        (
            lambda x: 0.1 * np.sign(np.sin(np.arange(len(x)) * 0.75 + create_noise(len(x), 1))),
            "shares no sound",
        ),
    ],
    ids=["gain control", "mixdown", "delayed mixdown", "time code"],
)
def test_channel_that_is_no_microphone_is_excluded(make_channel, note):
    samples = get_scene().samples
    result = run_method(np.column_stack([make_channel(samples), samples]))
    assert f"Channel 1 {note}" in result.notes[0]
    assert (result.channels, result.reference_mic) == ((1, 2, 3, 4), 1)
    assert compute_sdr_improvement_db(get_scene(), result.sources) == pytest.approx(
        get_baseline_db(), abs=0.1
    )


def test_images_of_a_copy_and_a_mixdown_have_their_gains():
    samples = get_scene().samples
    extended = np.column_stack([samples, -0.5 * samples[:, 1], samples[:, :2].mean(axis=1)])
    images = run_method(extended, all_mics=True, iterations=3).images
    np.testing.assert_allclose(images[..., 4], -0.5 * images[..., 1], atol=1e-5)
    np.testing.assert_allclose(images[..., 5], images[..., :2].mean(axis=2), atol=1e-4)


@pytest.mark.parametrize(
    ("array", "order", "scale"),
    [
        ("circle", [0, 1, 3, 2], 1),
        ("line", [1, 0, 2, 3], 1),
        ("line", [2, 0, 3, 1], 1),
        ("circle", [0, 1, 2, 3], 10),
        ("line", [0, 1, 2, 3], 10),
        ("pair", [0, 1], 10),
        ("pair", [0, 1], 0.1),
    ],
)
def test_geometry_that_does_not_fit_gives_no_direction(array, order, scale):
    scene = get_scene(array)
    geometry = {"mic_positions_m": scale * ARRAYS[array][order], "azimuths_deg": scene.azimuths_deg}
    result = run_method(scene.samples, iterations=2, **geometry)
    assert result.azimuths_deg is result.estimated_azimuths_deg is result.doa_tracks_deg is None
    assert "The geometry does not fit" in result.notes[0]
    with pytest.raises(InputError, match=r"does not fit.* sr-iva needs the geometry"):
        run_method(scene.samples, "sr-iva", **geometry)
    with pytest.raises(InputError, match="does not fit"):
        compute_spatial_spectrum(scene.samples, RATE, geometry["mic_positions_m"])


def assert_unchanged(samples, rate, positions):
    for given in {id(positions): positions, 0: None}.values():
        recording = preprocess_recording(samples, rate, given)
        assert (recording.notes, recording.geometry_mismatch, recording.clocks) == ((), "", {})
        expected = samples - samples.mean(axis=0)
        np.testing.assert_allclose(recording.samples * recording.scale, expected, atol=1e-3 * samples.max())


@pytest.mark.parametrize("positions", [line_array(2, 1.95), circle_array(4, 1), line_array(3, 0.02)], ids=len)
@pytest.mark.parametrize(("rt60_s", "snr_db", "content"), [(0, 30, "speech"), (0.4, None, "music")])
def test_true_array_is_unchanged(positions, rt60_s, snr_db, content):
    options = {"rt60_s": (rt60_s, rt60_s), "snr_db": snr_db, "content": content, "seconds": 5}
    assert_unchanged(
        random_scene(3, n_sources=2, mic_positions_m=positions, **options).samples, RATE, positions
    )


@pytest.mark.parametrize("suite", ["speech3", "music", "hall", "circle", "interview", "stereo3"])
def test_measured_suite_is_unchanged(suite):
    scene = make_measured_scene(suite)
    assert_unchanged(scene.samples, scene.rate, scene.mic_positions_m)


@pytest.mark.parametrize("gains", [[[0.9, 0.3], [0.3, 0.9]], [[1, 0], [0, 1]], [[1, 0], [0.7, 0.7]]])
def test_panned_mixture_is_unchanged(gains):
    dry = np.column_stack([load_dry(name)[0].ravel()[: 8 * RATE] for name in ("recipe", "saturn")])
    assert_unchanged(dry @ gains, RATE, None)


def test_anechoic_microphones_without_noise_are_not_a_mixdown():
    scene = make_recording(n_mics=3, noise=0)
    assert_unchanged(scene.samples, scene.rate, scene.mic_positions_m)


@pytest.mark.parametrize("method", ["auto", "iva"])
@pytest.mark.parametrize("shape", [(2 * RATE, 2), (20 * RATE, 6)])
def test_uncorrelated_noise_raises_input_error(method, shape):
    noise = create_noise(shape, 0.01)
    for samples in noise, uniform_filter1d(noise, 5, axis=0):
        with pytest.raises(InputError, match="No source was found"):
            separate(samples, RATE, method)


def test_stationary_source_below_the_noise_is_a_source():
    noise = create_noise((5 * RATE, 3), 0.01)
    for source in 0.6 * noise[:, 2:], 0.002 * np.sin(0.3 * np.arange(len(noise)))[:, None]:
        assert preprocess_recording(noise[:, :2] + source, RATE).channels == (0, 1)


def test_32_microphones_are_the_limit():
    scene = random_scene(
        0, n_sources=2, mic_positions_m=circle_array(32, 0.1), seconds=2, rt60_s=(0.15, 0.15)
    )
    geometry = {"mic_positions_m": scene.mic_positions_m, "azimuths_deg": scene.azimuths_deg}
    result = run_method(scene.samples, window_ms=16, iterations=3, **geometry)
    assert len(result.channels) == 32 and result.azimuths_deg is not None
    with pytest.raises(InputError, match="33 channels, and the limit is 32"):
        separate(np.full((1000, 33), np.nan), RATE)


@cache
def make_ambisonic_scene(azimuths_deg=(40, 250)):
    """Each talker's direct path and 30 reflections, encoded by the AmbiX equations."""
    rng, images = np.random.default_rng(0), np.zeros((2, 6 * RATE, 4))
    for image, name, azimuth_deg in zip(images, ("recipe", "saturn"), azimuths_deg, strict=True):
        dry = load_dry(name)[0].ravel()[: len(image)]
        reflections = rng.uniform([0, -1, 100, -0.12], [7, 1, 1200, 0.12], (30, 4))
        for azimuth, elevation, delay, gain in [(np.radians(azimuth_deg), 0.2, 0, 1), *reflections]:
            y, x = np.cos(elevation) * np.sin(azimuth), np.cos(elevation) * np.cos(azimuth)
            image += gain * np.outer(np.roll(dry, int(delay)), [1, y, np.sin(elevation), x])
    return images.sum(axis=0) + create_noise(images.shape[1:], 0.01 * images.std()), images[..., 0]


@pytest.mark.parametrize("method", ["mpdr", "sr-iva", "sr-swiva", "auto"])
def test_ambisonic_directions_select_the_sources(method):
    samples, references = make_ambisonic_scene()
    result = separate(samples, RATE, method, mic_positions_m=ambisonic_array(), azimuths_deg=[250, 40])
    assert compute_angle_between_deg(result.estimated_azimuths_deg, [250, 40]).max() < 10
    assert compute_angle_between_deg(np.nanmedian(result.doa_tracks_deg, axis=1), [250, 40]).max() < 10
    correlation = np.corrcoef(result.sources.T, references[::-1])[:2, 2:]
    assert correlation.diagonal().min() > 0.5 and np.abs(np.fliplr(correlation).diagonal()).max() < 0.2


def test_ambisonic_spectrum_and_mismatch():
    azimuths_deg, spectrum = compute_spatial_spectrum(make_ambisonic_scene()[0], RATE, ambisonic_array())
    assert compute_angle_between_deg(azimuths_deg[spectrum.argmax()], [40, 250]).min() < 5
    with pytest.raises(InputError, match="where AmbiX has 1"):
        compute_spatial_spectrum(get_scene().samples, RATE, ambisonic_array())
