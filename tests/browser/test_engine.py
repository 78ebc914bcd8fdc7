"""The output of the player's audio engine, rendered offline in Chromium."""

import numpy as np
import pytest

from bsscore.report.templates import WEB_DIRECTORY

RATE = 16000
# The engine gets an offline context, which suspends every 0.1 s for it to schedule and to switch tracks.
RENDER_SCRIPT = """async ({ rate, samples, peaks, switches, changes }) => {
  const context = new OfflineAudioContext(1, 3 * rate, rate);
  const resume = context.resume.bind(context);
  context.resume = () => {};
  window.AudioContext = function () { return context; };
  const chunkSamples = 5000;
  const fetchChunk = async (_, i) =>
    Int16Array.from(samples.slice(i * chunkSamples, (i + 1) * chunkSamples)).buffer;
  const engine = new AudioEngine(fetchChunk, () => {});
  const waitForChunks = () => new Promise((resolve) => setTimeout(resolve, 2));
  engine.loadModel({ rate, sampleCount: samples.length, chunkSamples, peaks });
  engine.selectMix(switches[0]);
  engine.updateState(changes);
  await waitForChunks();
  engine.play();
  await waitForChunks();
  for (let step = 1; step < 30; step++) {
    context.suspend(step / 10).then(async () => {
      engine.selectMix(switches[step % switches.length]);
      await waitForChunks();
      resume();
    });
  }
  const output = await context.startRendering();
  const origin = engine.origin;
  engine.pause();
  return Array.from(output.getChannelData(0).subarray(origin));
}"""
SAMPLES = np.random.default_rng(0).integers(-32767, 32767, 30000)
FADE_SAMPLES = 100


def render_audio(page, peaks, switches, **changes):
    page.add_script_tag(path=WEB_DIRECTORY / "engine.js")
    values = {"samples": SAMPLES.tolist(), "peaks": peaks, "switches": switches, "changes": changes}
    return 32768 * np.array(page.evaluate(RENDER_SCRIPT, values | {"rate": RATE}))


@pytest.mark.parametrize("region", [(0, 30000), (4321, 12345)])
def test_switches_chunks_and_loops_lose_no_sample(page, region):
    output = render_audio(page, {"a": 1, "b": 1}, [{"a": 1}, {"b": 1}], region=region)
    expected = np.resize(SAMPLES[slice(*region)], len(output))
    assert np.abs(output - expected)[FADE_SAMPLES:].max() < 10


def test_tracks_have_one_gain_and_output_is_zero_after_the_end(page):
    output = render_audio(page, {"loud": 8.0, "quiet": 2.0}, [{"quiet": 1}], loop=False)
    assert np.abs(output[:29000] - SAMPLES[:29000] / 4)[FADE_SAMPLES:].max() < 1
    assert not output[30000:].any()


def test_a_mix_is_the_weighted_sum_and_a_gain_change_loses_no_sample(page):
    mixes = [{"a": 0.5, "b": 0.5}, {"a": 0.25, "b": 1}, {"b": 1.5}]  # each sums to 0.75 of full scale
    output = render_audio(page, {"a": 2.0, "b": 1.0}, mixes)
    assert np.abs(output - 0.75 * np.resize(SAMPLES, len(output)))[FADE_SAMPLES:].max() < 10
