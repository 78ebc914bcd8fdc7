"""Names that the manual or an exported script uses. Add entries, but never rename or remove one.

The names are strings, so that a refactoring tool cannot rename them together with the code.
"""

import dataclasses
import inspect
import pkgutil
import typing

import pytest

# Dotted path -> parameter names that the manual documents or passes by keyword.
PARAMETERS = {
    "bsscore.separate": "samples rate method mic_positions_m azimuths_deg n_sources reference_mic all_mics "
    "reference_images seed progress cancel",
    "bsscore.circle_array": "n_mics radius_m",
    "bsscore.evaluate": "references estimates mixture reference_mic",
    "bsscore.find_directions": "samples rate mic_positions_m n_sources",
    "bsscore.line_array": "n_mics spacing_m",
    "bsscore.read_audio": "",
    "bsscore.read_scene": "folder",
    "bsscore.audio.audio_files": "",
    "bsscore.batch.runner.run_batch": "n_seeds keep_audio scheduler n_workers",
    "bsscore.batch.table.read_trials": "",
    "bsscore.comparison.Comparison": "",
    "bsscore.comparison.Run": "",
    "bsscore.demos.Demo": "title",
    "bsscore.demos.read_demo": "",
    "bsscore.demos.write_demo": "",
    "bsscore.methods.Method": "summary steered",
    "bsscore.methods.Setting": "symbol minimum maximum",
    "bsscore.methods.linear.demixing_estimate": "",
    "bsscore.methods.settings.iterations": "",
    "bsscore.methods.settings.stft_settings": "overlap",
    "bsscore.methods.task.Estimate": "render",
    "bsscore.methods.task.Task.spectrogram": "window_ms hop_ms window",
    "bsscore.methods.task.Task.steering": "",
    "bsscore.metrics.Scorer": "check_fit",
    "bsscore.metrics.Scorer.score": "",
    "bsscore.mixing.mix_scene": "dry responses",
    "bsscore.references.fit_references": "",
    "bsscore.references.read_references": "",
    "bsscore.report.offline_html": "title",
    "bsscore.room.Room": "size_m rt60_s mic_positions_m array_at_m azimuths_deg distances_m",
    "bsscore.samples.load_dry": "",
    "bsscore.samples.load_sample": "",
    "bsscore.scene.write_scene": "",
    "bsscore.setups.Setup": "",
    "bsscore.simulate.random_scene": "seconds",
    "bsscore.simulate.simulate_scene": "seconds snr_db",
    "bsscore.stft.to_planes": "",
    "bsscore.sweep.Sweep": "n_seeds",
    "bsscore.sweep.Sweep.run": "",
    "bsscore.sweep_table.as_table": "",
    "bsscore.sweep_table.spread": "",
}

# Dotted path of a module or class -> its documented attributes.
ATTRIBUTES = {
    "bsscore": "METHODS Cancelled InputError Scene Separation",
    "bsscore.Scene": "samples rate mic_positions_m azimuths_deg references",
    "bsscore.Separation": "sources residual azimuths_deg estimated_azimuths_deg own_order notes method "
    "settings seed reference_mic channels seconds costs images filters frequencies_hz hop_s states bases "
    "activations _repr_html_",
    "bsscore.demos.Demo": "comparison title",
    "bsscore.methods.Method": "settings",
    "bsscore.methods.task.Task": "samples rate n_mics n_sources rng report",
    "bsscore.metrics.Scores": "sdr_db sir_db sar_db sdr_improvement_db sir_improvement_db order "
    "order_correct",
}

# Classes without a documented import path: (callable, annotation that names the class) -> attributes.
ANNOTATED_ATTRIBUTES = {
    ("bsscore.separate", "progress"): "fraction iteration cost sources inconsistency",
    ("bsscore.methods.task.Task.spectrogram", "return"): "values",
}

# Method name -> setting names, which are keywords of `bsscore.separate` and are stored in files.
METHOD_SETTINGS = {
    "auto": "iterations window_ms",
    "mpdr": "steering iterations window window_ms hop_ms",
    "iva": "iterations update extraction dereverb_taps dereverb_delay window window_ms hop_ms",
    "sr-iva": "spatial_weight steering iterations update extraction dereverb_taps "
    "dereverb_delay window window_ms hop_ms",
    "swiva": "n_states init steering iterations update extraction dereverb_taps dereverb_delay "
    "window window_ms hop_ms",
    "sr-swiva": "n_states spatial_weight init steering iterations update extraction dereverb_taps "
    "dereverb_delay window window_ms hop_ms",
    "ilrma": "n_bases iterations window window_ms hop_ms",
    "consistent-ilrma": "n_bases iterations window window_ms hop_ms",
    "oicr-ilrma": "consistency_weight n_bases iterations window window_ms hop_ms",
    "odcr-ilrma": "consistency_weight tempering_iterations n_bases iterations window window_ms hop_ms",
    "fastmnmf": "n_bases iterations window window_ms hop_ms",
}


def get_attribute_names(owner):
    fields = dataclasses.fields(owner) if dataclasses.is_dataclass(owner) else ()
    return {*dir(owner), *(field.name for field in fields)}


def find_dataclasses(annotation):
    """Yield the dataclasses in a nested annotation such as `Callable[[Progress], None] | None`."""
    if dataclasses.is_dataclass(annotation):
        yield annotation
    for argument in annotation if isinstance(annotation, list) else typing.get_args(annotation):
        yield from find_dataclasses(argument)


@pytest.mark.parametrize("path", PARAMETERS)
def test_callable_accepts_documented_keywords(path):
    parameters = inspect.signature(pkgutil.resolve_name(path)).parameters
    keywords = {name for name, value in parameters.items() if value.kind is not value.POSITIONAL_ONLY}
    assert set(PARAMETERS[path].split()) <= keywords


@pytest.mark.parametrize("path", ATTRIBUTES)
def test_documented_attributes_exist(path):
    assert set(ATTRIBUTES[path].split()) <= get_attribute_names(pkgutil.resolve_name(path))


@pytest.mark.parametrize(("path", "annotation_name"), ANNOTATED_ATTRIBUTES)
def test_documented_attributes_of_annotated_classes_exist(path, annotation_name):
    (owner,) = find_dataclasses(inspect.get_annotations(pkgutil.resolve_name(path))[annotation_name])
    assert set(ANNOTATED_ATTRIBUTES[path, annotation_name].split()) <= get_attribute_names(owner)


@pytest.mark.parametrize("method", METHOD_SETTINGS)
def test_method_accepts_documented_settings(method):
    settings = pkgutil.resolve_name("bsscore.METHODS")[method].settings
    assert set(METHOD_SETTINGS[method].split()) <= {setting.name for setting in settings}
