"""The declaration of a method, from which the forms, the command line and the validation derive."""

import difflib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from bsscore.methods.memory import ProblemSize, estimate_default_bytes
from bsscore.util.errors import InputError
lazy from bsscore.methods.task import MethodOutput

Settings = dict[str, Any]
type Runner = Callable[..., MethodOutput]  # a lazy alias: evaluating the annotation would load numba

# Settings are passed as keywords, so they cannot reuse a parameter name of `separate` or of `Method.run`.
RESERVED_SETTING_NAMES = frozenset({
    "samples", "rate", "method", "mic_positions_m", "azimuths_deg", "n_sources", "reference_mic",
    "reference_images", "activity", "all_mics", "seed", "progress", "cancel", "task",
})  # fmt: skip


@dataclass(frozen=True)
class Setting:
    """One parameter of a method.

    If `default` is None, `derive(settings, aperture_m)` computes the value, or else the method receives None.
    `minimum` and `maximum` are inclusive. `logarithmic` selects a logarithmic scale in forms and sweeps.
    """

    name: str
    default: int | float | str | None
    help: str
    symbol: str = ""  # the symbol in the method's paper
    unit: str = ""
    minimum: float | None = None
    maximum: float | None = None
    choices: tuple[str, ...] = ()
    logarithmic: bool = False
    derive: Callable[[Settings, float], float] | None = None

    @property
    def value_type(self) -> type:
        """int, float or str: the type of `default`, else of `choices`, else of `minimum`, else float."""
        if self.default is not None:
            return type(self.default)
        return str if self.choices else float if self.minimum is None else type(self.minimum)

    def parse_value(self, value: Any) -> Any:
        """Convert `value`, which may be command-line text, to `value_type`. None gives `default`.

        Raises InputError if it has the wrong type, is out of range or is not in `choices`.
        """
        if value is None:
            return self.default
        if self.value_type is str:
            text = str(("off", "on")[value] if isinstance(value, bool) else value).strip()
            if self.choices and text.lower() not in map(str.lower, self.choices):
                raise InputError(f"{self.name} cannot be {value!r}. Choose from: {', '.join(self.choices)}.")
            return next((choice for choice in self.choices if choice.lower() == text.lower()), text)
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except TypeError, ValueError, OverflowError:
            number = math.nan
        minimum = -math.inf if self.minimum is None else self.minimum
        maximum = math.inf if self.maximum is None else self.maximum
        if not (
            math.isfinite(number)
            and minimum <= number <= maximum
            and (self.value_type is float or number % 1 == 0)
        ):
            noun = "an integer" if self.value_type is int else "a number"
            raise InputError(f"{self.name} cannot be {value!r}. Give {noun} from {minimum:g} to {maximum:g}.")
        return self.value_type(number)


@dataclass(frozen=True)
class Method:
    """A separation method. `run(task, **settings)` returns its outputs; see docs/extending.md.

    Raises InputError if a setting's name is repeated or is in `RESERVED_SETTING_NAMES`.
    """

    name: str
    title: str
    run: Runner
    settings: tuple[Setting, ...] = ()
    summary: str = ""
    advice: str = ""  # when to choose the method
    cost: str = ""  # the cost function, in LaTeX
    paper: str = ""
    steered: Callable[[Settings], bool] = lambda _: False  # whether these settings need steering vectors
    underdetermined: bool = False  # whether n_sources may exceed n_mics
    guided: bool = False  # whether it follows `Task.activity`
    memory: Callable[[ProblemSize, Settings], float] = estimate_default_bytes  # the peak bytes of `run`

    def __post_init__(self) -> None:
        names = [setting.name for setting in self.settings]
        for name in names:
            if name in RESERVED_SETTING_NAMES:
                raise InputError(
                    f"{self.name} declares a setting {name!r}, which is a parameter of separate() or run(). "
                    "Rename the setting."
                )
            if names.count(name) > 1:
                raise InputError(f"{self.name} declares the setting {name!r} twice. Remove or rename one.")

    def resolve_settings(self, settings: Mapping[str, Any]) -> Settings:
        """Return every setting, validated, with defaults filled in. Omitted derived settings are None.

        Raises InputError if `settings` has an unknown name or an invalid value.
        """
        names = [setting.name for setting in self.settings]
        for name in settings:
            if name not in names:
                raise InputError(f"{self.name} has no setting {name!r}. {format_suggestion(name, names)}")
        return {setting.name: setting.parse_value(settings.get(setting.name)) for setting in self.settings}

    def complete_settings(self, settings: Mapping[str, Any], aperture_m: float = math.inf) -> Settings:
        """Return the result of `resolve_settings`, with the derived values computed.

        aperture_m: the largest distance between two microphones; infinite if the geometry is unknown.
        """
        values = self.resolve_settings(settings)
        for setting in self.settings:
            if values[setting.name] is None and setting.derive:
                values[setting.name] = setting.derive(values, aperture_m)
        return values

    def get_requirements(self, settings: Mapping[str, Any]) -> frozenset[str]:
        """Return the inputs that `settings` require: "directions" (with a geometry), "references" or none."""
        values = self.resolve_settings(settings)
        if not self.steered(values):
            return frozenset()
        return frozenset({"references" if values.get("steering") == "oracle" else "directions"})


def format_suggestion(name: object, known_names: list[str]) -> str:
    """Return error-message text that lists `known_names` and suggests the closest to `name`."""
    close_matches = difflib.get_close_matches(str(name), known_names, n=1)
    listing = f"Choose from: {', '.join(known_names)}." if known_names else "It takes none."
    return f"Did you mean {close_matches[0]}? {listing}" if close_matches else listing
