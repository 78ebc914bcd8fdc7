"""The settings of the built-in methods. Defaults are the papers' unless a comment gives a reason."""

from dataclasses import replace

from bsscore.methods.declaration import Setting


def stft_settings(window: str, window_ms: float, overlap: int) -> tuple[Setting, ...]:
    """Declare `window`, `window_ms` and `hop_ms`, the keywords of `Task.spectrogram`.

    window, window_ms: the defaults. overlap: the default ratio of `window_ms` to `hop_ms`.
    """
    return (
        Setting("window", window, "Shape of the STFT window.", choices=("hann", "hamming")),
        Setting(
            "window_ms",
            float(window_ms),
            "Length of the STFT window. A longer one models more reverberation, and needs more audio.",
            unit="ms",
            minimum=4.0,
            maximum=2048.0,
            logarithmic=True,
        ),
        Setting(
            "hop_ms",
            None,
            f"Hop between frames, from 1/16 to 1/2 of the window. By default 1/{overlap}.",
            unit="ms",
            minimum=1.0,
            maximum=1024.0,
            logarithmic=True,
            derive=lambda settings, _: settings["window_ms"] / overlap,
        ),
    )


def iterations(default: int) -> Setting:
    """Declare `iterations`, the number of filter updates, with the given default."""
    return Setting(
        "iterations", default, "Number of updates of the demixing filters.", minimum=1, maximum=10_000
    )


def declare_n_bases(default: int) -> Setting:
    """Declare `n_bases`, the NMF rank per source, with the given default."""
    return Setting("n_bases", default, "Number of NMF bases per source.", "K", minimum=1, maximum=128)


def declare_init(*choices: str) -> Setting:
    """Declare `init`, the initialisation of a switching method. The last of `choices` is the default."""
    return Setting(
        "init",
        choices[-1],
        f"Initialisation: simple is the identity, spg is MPDR beamformers, {choices[-1]} spends half of the "
        "iterations on a single state.",
        choices=choices,
    )


def declare_consistency_weight(default: float, paper_value: str, symbol: str, maximum: float) -> Setting:
    """Declare `consistency_weight`, from 0 to `maximum`.

    paper_value: the paper's best weight, for the help text. It loses up to 2 dB on other arrays, so `default`
        is lower.
    """
    return Setting(
        "consistency_weight",
        default,
        f"Weight of the penalty on the outputs' spectrogram inconsistency. The paper has {paper_value}.",
        symbol,
        minimum=0.0,
        maximum=maximum,
        logarithmic=True,
    )


UEDA_STFT = stft_settings("hann", 64, overlap=2)
KOJIMA_STFT = stft_settings("hamming", 256, overlap=4)
AUTO_ITERATIONS = replace(
    iterations(94), help="Scales every filter stage. 94 is 50 for IVA, 30 for FastMNMF and 14 for refinement."
)
AUTO_WINDOW = replace(
    UEDA_STFT[1], default=None, help="The longest STFT window. By default it is chosen from the recording."
)
N_STATES = Setting(
    "n_states", 2, "Number of demixing matrices that the switch selects among.", "J", minimum=1, maximum=8
)
SPATIAL_WEIGHT = Setting(
    "spatial_weight",
    None,
    "Weight of the penalty on each filter's distance from its steering vector. "
    "By default 0.02, and less for arrays under 8 cm. "
    "The paper has 0.4 for 3 microphones, 1 for 4.",
    "λ",
    minimum=0.0,
    maximum=1000.0,
    logarithmic=True,
    # The paper's weights lose up to 2 dB on other arrays. A small array needs large filters at low
    # frequencies, and with three microphones their penalty grows as the inverse fourth power of its size.
    derive=lambda _, aperture_m: float(f"{0.02 * min(aperture_m / 0.08, 1) ** 4:.2g}"),
)
STEERING = Setting(
    "steering",
    "directions",
    "Source of the steering vectors: the directions, or the references (oracle).",
    "a",
    choices=("directions", "oracle"),
)
TEMPERING = Setting(
    "tempering_iterations",
    50,
    "The iteration at which the weight reaches zero. 0 keeps it constant.",
    "C₀",
    minimum=0,
    maximum=10_000,
)
IVA_OPTIONS = (
    Setting(
        "update",
        "vcd",
        "Filter update: vectorwise coordinate descent, or iterative source steering.",
        choices=("vcd", "iss"),
    ),
    Setting(
        "extraction",
        "off",
        "IVE: model the non-source outputs as stationary background. Faster on large arrays.",
        choices=("off", "on"),
    ),
    Setting(
        "dereverb_taps",
        0,
        "CIVA: number of past frames that predict the late reverberation to be removed. 0 is off.",
        "L",
        unit="frames",
        minimum=0,
        maximum=20,
    ),
    Setting(
        "dereverb_delay",
        2,
        "Prediction delay of the first dereverberation tap. Earlier reflections are kept.",
        "Δ",
        unit="frames",
        minimum=1,
        maximum=16,
    ),
)
