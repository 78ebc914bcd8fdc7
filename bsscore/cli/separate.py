"""`bsscore separate`: separate a recording, and write one audio file per source."""

import argparse
import gc
import hashlib
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

lazy import numpy as np
lazy from tqdm import tqdm

from bsscore.cli.options import (
    add_array_options,
    number,
    print_table,
    read_file_or_literal,
    resolve_array,
)
from bsscore.util.errors import InputError
from bsscore.util.text import format_count, to_single_line
lazy from bsscore.audio import Selection, list_recording_files, read_channel_count
lazy from bsscore.cli.inputs import (
    compute_audio_digest,
    find_scene_directory,
    get_recording_name,
    is_audio_unchanged,
    list_scene_references,
    read_input,
    resolve_audio_source,
)
lazy from bsscore.cli.outputs import Destination
lazy from bsscore.formats.geometry_text import parse_azimuths, parse_channels
lazy from bsscore.formats.json_reader import JsonObject
lazy from bsscore.formats.result_files import ResultFiles
lazy from bsscore.formats.rttm import crop_activity, read_rttm
lazy from bsscore.formats.run_json import Recipe, read_run_json, resolve_mic_index
lazy from bsscore.methods import DEFAULT_METHOD, METHODS, find_method, parse_method
lazy from bsscore.references import read_references
lazy from bsscore.scene import Scene, read_scene_metadata
lazy from bsscore.separation.result import Progress
lazy from bsscore.setups import Setup
lazy from bsscore.util.arrays import Real
lazy from bsscore.util.validation import MAX_MICROPHONES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options to `parser`."""
    parser.usage = "%(prog)s INPUT... -o DIRECTORY [options]"
    parser.epilog = (
        "Example: bsscore separate mix.wav -o out --method sr-swiva --doa 30 90 150 --spacing 0.0281"
    )
    add = parser.add_argument
    add(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="a multichannel file, one file per microphone, a directory of those, or a scene directory",
    )
    add("-o", "--output", type=Path, required=True, metavar="DIRECTORY", help="the output directory")
    add("-m", "--method", metavar="NAME[:SETTING=VALUE,...]", help="see `bsscore methods` (default: auto)")
    add("--doa", nargs="+", metavar="DEGREES", help="each source's DOA, counter-clockwise from +x")
    add("--sources", type=int, metavar="N", help="the source count")
    add("--activity", metavar="FILE.rttm", help="known turns, timed in INPUT, that guide the separation")
    add("--seed", type=int, metavar="N", help="of the random initialisation (default: 0)")
    add("--repeat", type=Path, metavar="RUN_JSON", help="repeat a run; INPUT and options override its own")
    add("-q", "--quiet", action="store_true", help="print only notes and errors")
    add_array_options(parser)

    add = parser.add_argument_group("recording").add_argument
    add("--channels", nargs="+", metavar="N", help="the channels to use, in this order, such as 1 3 5-8")
    add("--channel-order", choices=("wav", "stored"), help="of an Ogg file with 3 to 8 channels")
    add("--start", type=number, metavar="SECONDS", help="the start of the excerpt")
    add("--end", type=number, metavar="SECONDS", help="the end of the excerpt")
    add("--reference-mic", type=int, metavar="N", help="the channel of the output source images")
    add("--references", nargs="+", metavar="FILE", help="the source images, for steering=oracle")

    add = parser.add_argument_group("output").add_argument
    add("--format", choices=("wav", "flac", "mp3"), help="of the sources and the residual (default: wav)")
    add(
        "--order",
        nargs="+",
        type=int,
        metavar="N",
        help="the output to write as source 1, 2, ...; 0 skips a number",
    )
    add(
        "--name",
        action="append",
        dest="names",
        metavar="TEXT",
        help="the name of the next source, for its file",
    )
    add("--all-mics", action="store_true", help="also write the source images at every microphone")
    add("--filters", action="store_true", help="also write the demixing filters, as filters.npz")
    add("--overwrite", action="store_true", help="replace the results of an earlier run in DIRECTORY")


def run(args: argparse.Namespace) -> None:
    """Separate the recording that `args` names, and write the results. Raises InputError for bad input."""
    gc.set_threshold(50_000)  # otherwise a first run, which compiles, spends a second on garbage collection
    if not args.repeat and len(args.inputs) == 1 and args.inputs[0].lower().endswith(".json"):
        args.repeat = Path(args.inputs.pop())
    stored_recipe, outcome = (
        read_run_json(args.repeat) if args.repeat else (Recipe(inputs=(), method=DEFAULT_METHOD), None)
    )
    recipe = _apply_options(stored_recipe, args, outcome)
    option_files = [value for value in (args.mics, " ".join(args.doa or ()), recipe.activity) if value]
    input_paths = [*recipe.inputs, *recipe.references, *filter(os.path.isfile, option_files)]
    destination = Destination(args.output, input_paths, args.overwrite)
    destination.check(recipe)

    n_channels = read_channel_count(resolve_audio_source(recipe.inputs))
    recipe = _apply_geometry(recipe, stored_recipe, n_channels, args)
    recipe = _apply_requirements(recipe, args)
    scene = read_input(recipe.inputs, recipe.selection)
    digests = _compute_digests(recipe, scene)
    if outcome:
        _check_unchanged(
            stored_recipe, outcome, digests, args, is_same_part=recipe.selection == stored_recipe.selection
        )
    if args.repeat and not args.inputs and stored_recipe.mic_positions_m is not None:
        # Version 1 has no channel order, and its runs used the default one.
        scene = replace(scene, provenance=replace(scene.provenance, order_ambiguity=None))
    scene = replace(
        scene,
        mic_positions_m=recipe.mic_positions_m,
        azimuths_deg=recipe.azimuths_deg,
        references=_read_references(recipe, scene, is_repeat=bool(args.repeat)),
    )
    setup, source_order = _apply_activity(Setup.from_recipe(scene, recipe), recipe)
    if not recipe.activity:  # a repeat does not read the references, which may have set the count
        recipe = replace(recipe, n_sources=setup.resolve_source_count())
    if not args.quiet:
        _print_input_summary(recipe, scene, n_channels, args)

    with _show_progress_bar(recipe.method, quiet=args.quiet) as update_progress:
        result = setup.run(update_progress, score=False).separation
    files = ResultFiles(
        result,
        recipe.source_order or source_order,
        recipe.source_names,
        recipe.audio_format,
        recipe.filters,
        get_recording_name(recipe.inputs),
        destination.rttm_name,
    )
    if files.gain < 1:
        note = (
            f"The tracks were attenuated by {-20 * math.log10(files.gain):.2f} dB, so that they do not clip."
        )
        files = replace(files, result=replace(result, notes=(*result.notes, note)))
    names = destination.write_results(recipe, files, digests)
    for note in files.result.notes:
        print(f"Note: {note}", file=sys.stderr if args.quiet else sys.stdout)
    if not args.quiet:
        _print_result_summary(files, args.output, names)


def _apply_options(recipe: Recipe, args: argparse.Namespace, outcome: JsonObject | None) -> Recipe:
    """Apply the options that can be checked before any audio is read."""
    if not args.inputs and not recipe.inputs:
        raise InputError("No recording was given. Name it first, as in `bsscore separate mix.wav -o out`.")
    method, settings = recipe.method, recipe.settings
    find_method(method).resolve_settings(settings)
    if args.method is not None:
        method, changes = parse_method(args.method)
        settings = settings | changes if method == recipe.method else changes
    if args.order and min(args.order) < 0:
        raise InputError(
            f"--order has {min(args.order)}. Count the outputs from 1, and skip a number with 0."
        )
    if args.inputs or args.method or args.seed is not None or args.sources or args.doa or args.activity:
        recipe = replace(recipe, source_order=(), source_names=())  # they describe the stored run's outputs
    overrides = {
        "inputs": tuple(args.inputs) or None,
        "start_s": args.start,
        "end_s": args.end,
        "channel_order": args.channel_order,
        "azimuths_deg": _parse_doa_option(args.doa) if args.doa else None,
        "n_sources": args.sources,
        "activity": args.activity,
        "seed": args.seed,
        "references": tuple(args.references) if args.references else None,
        "all_mics": args.all_mics or None,
        "filters": args.filters or bool(outcome and "filters.npz" in outcome.get_list("files", str)) or None,
        "audio_format": args.format,
        "source_order": args.order and tuple(number - 1 if number else None for number in args.order),
        "source_names": args.names and tuple(args.names),
    }
    overrides = {name: value for name, value in overrides.items() if value is not None}
    return replace(recipe, method=method, settings=settings, **overrides)


def _parse_doa_option(tokens: list[str]) -> tuple[float, ...]:
    try:
        azimuths = parse_azimuths(read_file_or_literal(" ".join(tokens)))
    except InputError as error:
        raise InputError(f"--doa: {error}") from error
    if not azimuths:
        raise InputError("--doa contains no direction. Give degrees, such as --doa 30 90.")
    return tuple(azimuths)


def _apply_geometry(
    recipe: Recipe, stored_recipe: Recipe, n_channels: int, args: argparse.Namespace
) -> Recipe:
    """Resolve the channels, positions and DOAs: from the options, else the repeated run, else the scene."""
    channels = tuple(parse_channels(" ".join(args.channels))) if args.channels else stored_recipe.channels
    directory = None if args.repeat else find_scene_directory(recipe.inputs)
    scene_positions, scene_azimuths, _ = (
        read_scene_metadata(directory, n_channels) if directory else (None,) * 3
    )
    array, positions = resolve_array(args, n_channels), None
    if array and array.channels:
        channels, positions = array.select_channels(n_channels, channels)
    elif array:
        positions = _select_positions(array.positions_m, channels, n_channels)
    elif stored_recipe.mic_positions_m is not None:
        if channels != stored_recipe.channels:
            raise InputError(
                "The positions in run.json are for its own channels. "
                "With --channels, add --array, --spacing, --radius or --mics."
            )
        positions = stored_recipe.mic_positions_m
    elif scene_positions is not None:
        positions = _select_positions(scene_positions, channels, n_channels)
    mic_number = args.reference_mic
    if mic_number is None and stored_recipe.reference_mic:
        mic_number = stored_recipe.get_input_channel(stored_recipe.reference_mic) + 1
    reference_mic = resolve_mic_index(mic_number, channels)
    Selection(channels=channels or (reference_mic,)).resolve_channels(n_channels)
    if len(channels or range(n_channels)) > MAX_MICROPHONES:
        raise InputError(
            f"The input has {len(channels or range(n_channels))} channels in use, and the limit is "
            f"{MAX_MICROPHONES} microphones. Give one recording, "
            "and choose among its channels with --channels."
        )
    azimuths = recipe.azimuths_deg
    if azimuths is None and positions is not None:
        # A source count that differs from the scene's says that its directions do not apply.
        azimuths = scene_azimuths if recipe.n_sources in (None, len(scene_azimuths or ())) else None
    return replace(
        recipe,
        channels=channels,
        reference_mic=reference_mic,
        mic_positions_m=positions,
        azimuths_deg=azimuths,
    )


def _apply_requirements(recipe: Recipe, args: argparse.Namespace) -> Recipe:
    """Check that the method has what it needs, and add the scene's references for oracle steering."""
    positions, azimuths = recipe.mic_positions_m, recipe.azimuths_deg
    method = METHODS[recipe.method]
    requirements = method.get_requirements(method.resolve_settings(recipe.settings))
    references = (
        (recipe.references or list_scene_references(recipe.inputs)) if "references" in requirements else ()
    )
    if "references" in requirements and not references:
        raise InputError("Oracle steering needs the source images. Give them with --references.")
    if args.references and not references:
        raise InputError("--references is for steering=oracle. To get scores, use `bsscore evaluate`.")
    if positions is None and azimuths is not None:
        raise InputError("--doa needs the array geometry. Add --array, --spacing, --radius or --mics.")
    if "directions" in requirements and azimuths is None:
        raise InputError(
            f"{recipe.method} needs directions. Add --doa, with --array, --spacing, --radius or --mics."
        )
    return replace(recipe, references=references)


def _apply_activity(setup: Setup, recipe: Recipe) -> tuple[Setup, list[int | None]]:
    """Return `setup` with the turns in the excerpt, and the source order in which source N is speaker N."""
    if not recipe.activity:
        return setup, []
    scene, all_turns = setup.scene, read_rttm(recipe.activity, get_recording_name(recipe.inputs))
    end_s = recipe.start_s + len(scene.samples) / scene.rate
    turns = crop_activity(all_turns, recipe.start_s, end_s)
    if not turns:
        raise InputError(f"--activity has no turn from {recipe.start_s:g} s to {end_s:g} s. Check the file.")
    speakers, n_speakers = sorted({turn[0] for turn in turns}), max(turn[0] for turn in all_turns) + 1
    if scene.azimuths_deg and len(scene.azimuths_deg) >= n_speakers:
        scene = replace(scene, azimuths_deg=tuple(scene.azimuths_deg[speaker] for speaker in speakers))
    setup = replace(
        setup,
        scene=scene,
        n_sources=None if setup.n_sources == n_speakers else setup.n_sources,
        activity=tuple((speakers.index(speaker), first_s, last_s) for speaker, first_s, last_s in turns),
    )
    return setup, [speakers.index(n) if n in speakers else None for n in range(n_speakers)]


def _compute_digests(recipe: Recipe, scene: Scene) -> dict[str, str]:
    key = "audio_sha256" if recipe.selection.is_whole else "excerpt_sha256"
    digests = {key: compute_audio_digest(scene.samples)}
    if recipe.activity:
        turns = read_rttm(recipe.activity, get_recording_name(recipe.inputs))
        digests["activity_sha256"] = hashlib.sha256(repr(turns).encode()).hexdigest()
    return digests


def _check_unchanged(
    stored_recipe: Recipe,
    outcome: JsonObject,
    digests: dict[str, str],
    args: argparse.Namespace,
    *,
    is_same_part: bool,
) -> None:
    """Raise InputError if a file that the repeated run names has changed since."""
    matches = {
        key: outcome.get_optional(key, str) == digest
        for key, digest in digests.items()
        if key in outcome.values
    }
    is_verified = args.inputs or (
        is_same_part and (matches.get("audio_sha256") or matches.get("excerpt_sha256"))
    )
    if not is_verified and not is_audio_unchanged(stored_recipe.inputs, stored_recipe.selection, outcome):
        raise InputError(
            f"The audio is no longer what {outcome.name} was run on. To use it anyway, give it as INPUT."
        )
    if not args.activity and matches.get("activity_sha256") is False:
        raise InputError(
            f"The turns are no longer what {outcome.name} was run on. To use them anyway, give --activity."
        )


def _select_positions(positions: Real, channels: tuple[int, ...] | None, n_channels: int) -> Real:
    """Rows are in the input's order: one for each of its channels, or one for each that is used."""
    if channels and len(positions) == n_channels > max(channels):
        return positions[list(channels)]
    if channels and len(positions) == len(channels):
        return positions[np.argsort(np.argsort(channels))]
    return positions


def _read_references(recipe: Recipe, scene: Scene, *, is_repeat: bool) -> Real | None:
    """The references, if the run depends on them: for oracle steering, or for the source count."""
    if recipe.references:
        images = read_references(recipe.references, scene.samples, scene.rate, selection=recipe.selection)
        if images.shape[2] < scene.samples.shape[1]:
            raise InputError(
                "Oracle steering needs each source image at every microphone. Give multichannel files."
            )
        return images
    has_count = is_repeat or recipe.n_sources is not None or recipe.azimuths_deg or recipe.activity
    if has_count or not (files := list_scene_references(recipe.inputs)):
        return None
    try:
        return read_references(files, scene.samples, scene.rate, selection=recipe.selection)
    except InputError as error:  # separation does not require them
        print(f"Note: The scene's references are ignored. {to_single_line(str(error))}", file=sys.stderr)
        return None


@contextmanager
def _show_progress_bar(label: str, *, quiet: bool) -> Iterator[Callable[[Progress], None]]:
    """An error stays one line: a terminal's bar is erased, and a log's starts with the first iteration."""
    with tqdm(
        desc=label,
        total=1.0,
        bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}",
        disable=quiet,
        leave=False,
        miniters=0,
        delay=0 if sys.stderr.isatty() else 1e-3,
    ) as bar:
        yield lambda progress: bar.update(min(progress.fraction, 1.0) - bar.n)
        bar.leave, bar.mininterval = True, 0
        bar.update(1.0 - bar.n)


def _print_input_summary(recipe: Recipe, scene: Scene, n_channels: int, args: argparse.Namespace) -> None:
    n_samples = len(scene.samples)
    print(
        f"Recording: {format_count(n_channels, 'channel')}, {n_samples / scene.rate:.1f} s at {scene.rate} Hz"
    )
    if len(files := list_recording_files(resolve_audio_source(recipe.inputs))[0]) > 1:
        print("Channel order:", ", ".join(to_single_line(file.name) for file in files))
    if recipe.channels:
        channel_list = ", ".join(str(channel + 1) for channel in recipe.channels)
        shape = "line" if args.spacing else "circle" if args.radius else None
        array = f" of a {shape} of {n_channels}" if shape else ""
        print(f"Using channels {channel_list}{array}; notes number them 1 to {len(recipe.channels)}")


def _print_result_summary(files: ResultFiles, output_directory: Path, names: list[str]) -> None:
    result, n_sources = files.result, files.result.sources.shape[1]
    print(f"{result.method} gave {format_count(n_sources, 'source')} in {result.seconds:.1f} s")
    columns = [["File", *map(files.get_source_file_name, files.columns)]]
    if result.estimated_azimuths_deg is not None:
        columns.append(
            [
                "Estimated DOA",
                *(f"{result.estimated_azimuths_deg[n]:.0f} deg" for n in files.columns.values()),
            ]
        )
        print_table(list(zip(*columns, strict=True)), n_text_columns=1)
    print(f"Wrote to {to_single_line(str(output_directory))}: {', '.join(names)}")
