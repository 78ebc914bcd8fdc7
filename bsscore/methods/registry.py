"""The declarations of the built-in methods."""

from dataclasses import replace

from bsscore.methods import settings as s
from bsscore.methods.declaration import Method
from bsscore.methods.memory import (
    estimate_auto_bytes,
    estimate_cacgmm_bytes,
    estimate_linear_bytes,
    estimate_nmf_bytes,
)
lazy from bsscore.methods.auto.pipeline import run_auto
lazy from bsscore.methods.cacgmm import run_cacgmm
lazy from bsscore.methods.fastmnmf import run_fastmnmf
lazy from bsscore.methods.ilrma import run_ilrma
lazy from bsscore.methods.mpdr import run_mpdr
lazy from bsscore.methods.switching import run_iva

UEDA_PAPER = (
    "T. Ueda, T. Nakatani, R. Ikeshita, S. Araki and S. Makino, "
    "Spatially-Regularized Switching Independent Vector Analysis"
)
KOJIMA_PAPER = (
    "T. Kojima, N. Takamune, D. Kitamura and H. Saruwatari, Design of Spectrogram-Consistency Regularization "
    "Term Dependent on Observation in Independent Low-Rank Matrix Analysis for Blind Source Separation"
)

_LIKELIHOOD_TERM = r"\sum_n \Big(\log v_n + \frac{|\mathbf w_{%sn}^{\mathsf H}\mathbf x|^2}{v_n}\Big)"
_IVA_COST = r"\sum_{f,t} \Big[" + _LIKELIHOOD_TERM % "" + r" - \log|\det \mathbf W|^2\Big]"
_SWIVA_COST = r"\sum_{j,f,t} \delta_j \Big[" + _LIKELIHOOD_TERM % "j" + r" - \log|\det \mathbf W_j|^2\Big]"
_NMF_MODEL = r",\quad v_n(f,t) = \sum_k t_{fkn}\,v_{ktn}"
_INCONSISTENCY = r"\lVert \mathbf Y_n - \mathrm{STFT}(\mathrm{ISTFT}(\mathbf Y_n)) \rVert^2"

# Each `run` is a lambda, which defers the lazy import, so that reading this table does not load numba.
BUILT_IN_METHODS = (
    Method(
        "auto",
        "Auto",
        lambda task, **settings: run_auto(task, **settings),
        (s.AUTO_ITERATIONS, s.AUTO_WINDOW),
        summary="Finds who is active when and from where, then fits the spatial filter that suits them.",
        advice="The best result without any tuning. It needs only the recording.",
        cost=r"\sum_{f,t} \Big[\mathbf x^{\mathsf H}\boldsymbol\Sigma^{-1}\mathbf x + "
        r"\log\det\boldsymbol\Sigma\Big],"
        r"\quad \boldsymbol\Sigma = \sum_s v_s(f,t)\,\mathbf R_s(f)",
        paper="This project's own; see docs/methods.md",
        underdetermined=True,
        guided=True,
        memory=estimate_auto_bytes,
    ),
    Method(
        "mpdr",
        "MPDR",
        lambda task, **settings: run_mpdr(task, **settings),
        (
            s.STEERING,
            replace(s.iterations(1), help="MPDR has a closed form: any number gives the same."),
            *s.UEDA_STFT,
        ),
        summary="A beamformer that minimises output power while passing each direction undistorted.",
        advice="A baseline. It degrades where reverberation violates the plane-wave model.",
        cost=r"\mathbf w_n^{\mathsf H}\boldsymbol\Xi\,\mathbf w_n \ \text{ subject to }\ "
        r"\mathbf w_n^{\mathsf H}\mathbf a_n = a_{n,1}",
        paper=f"Eq. (15) of {UEDA_PAPER}",
        steered=lambda _: True,
        memory=estimate_linear_bytes,
    ),
    Method(
        "iva",
        "IVA",
        lambda task, **settings: run_iva(task, **settings),
        (s.iterations(50), *s.IVA_OPTIONS, *s.UEDA_STFT),
        summary="Independent vector analysis: a source's variance changes jointly at all frequencies.",
        advice="The fastest blind method, and a good one for speech.",
        cost=_IVA_COST + r",\quad v_n = v_n(t)",
        paper="N. Ono, Stable and Fast Update Rules for Independent Vector Analysis Based on Auxiliary "
        "Function Technique (2011)",
        memory=estimate_linear_bytes,
    ),
    Method(
        "sr-iva",
        "SR-IVA",
        lambda task, **settings: run_iva(task, init="srss", **settings),
        (s.SPATIAL_WEIGHT, s.STEERING, s.iterations(50), *s.IVA_OPTIONS, *s.UEDA_STFT),
        summary="IVA with each demixing filter regularised towards its source's steering vector.",
        advice="When you know the directions and want the outputs in their order.",
        cost=_IVA_COST + r" + \lambda T \sum_{f,n} \lVert \mathbf w_n - \mathbf a_n \rVert^2",
        paper=f"Section III-A of {UEDA_PAPER}",
        steered=lambda _: True,
        memory=estimate_linear_bytes,
    ),
    Method(
        "swiva",
        "SwIVA",
        lambda task, **settings: run_iva(task, **settings),
        (
            s.N_STATES,
            s.declare_init("simple", "spg", "bss"),
            s.STEERING,
            s.iterations(50),
            *s.IVA_OPTIONS,
            *s.UEDA_STFT,
        ),
        summary="IVA with several demixing matrices, and a switch that selects one per time and frequency.",
        advice="Noisy speech on few microphones, without directions.",
        cost=_SWIVA_COST,
        paper="T. Nakatani, R. Ikeshita, K. Kinoshita, H. Sawada, N. Kamo and S. Araki, Switching "
        "Independent Vector Analysis and Its Extension to Blind and Spatially Guided Convolutional "
        "Beamforming Algorithms (2022)",
        steered=lambda settings: bool(settings["init"] == "spg"),
        memory=estimate_linear_bytes,
    ),
    Method(
        "sr-swiva",
        "SR-SwIVA",
        lambda task, **settings: run_iva(task, **settings),
        (
            *(s.N_STATES, s.SPATIAL_WEIGHT, s.declare_init("simple", "spg", "srss"), s.STEERING),
            *(s.iterations(50), *s.IVA_OPTIONS, *s.UEDA_STFT),
        ),
        summary="Switching IVA with every state's filters regularised towards the steering vectors.",
        advice="Noisy speech on few microphones, when you know the directions.",
        cost=_SWIVA_COST + r" + \lambda \sum_{j,f,n} T_j \lVert \mathbf w_{jn} - \mathbf a_n \rVert^2",
        paper=UEDA_PAPER,
        steered=lambda _: True,
        memory=estimate_linear_bytes,
    ),
    Method(
        "ilrma",
        "ILRMA",
        lambda task, **settings: run_ilrma(task, **settings),
        (s.declare_n_bases(10), s.iterations(400), *s.KOJIMA_STFT),
        summary="Independent low-rank matrix analysis: each source's variance is a low-rank NMF.",
        advice="Music, with as many microphones as sources. The result depends on the seed.",
        cost=_IVA_COST + _NMF_MODEL,
        paper="D. Kitamura, N. Ono, H. Sawada, H. Kameoka and H. Saruwatari, Determined Blind Source "
        "Separation Unifying Independent Vector Analysis and Nonnegative Matrix Factorization (2016)",
        memory=estimate_nmf_bytes,
    ),
    Method(
        "consistent-ilrma",
        "Consistent ILRMA",
        lambda task, **settings: run_ilrma(task, consistency="projection", **settings),
        (s.declare_n_bases(10), s.iterations(400), *s.KOJIMA_STFT),
        summary="ILRMA whose NMF is fitted to the outputs after an inverse and a forward STFT.",
        advice="When ILRMA permutes frequency bands of its outputs. Its cost can increase.",
        cost=_IVA_COST + r",\quad v_n \text{ fitted to } |\mathrm{STFT}(\mathrm{ISTFT}(\mathbf Y_n))|^2",
        paper="D. Kitamura and K. Yatabe, Consistent Independent Low-Rank Matrix Analysis for Determined "
        "Blind Source Separation (2020)",
        memory=estimate_nmf_bytes,
    ),
    Method(
        "oicr-ilrma",
        "OICR-ILRMA",
        lambda task, **settings: run_ilrma(task, consistency="oicr", **settings),
        (
            s.declare_consistency_weight(1e-8, "1e-6", "β", 1.0),
            s.declare_n_bases(10),
            s.iterations(400),
            *s.KOJIMA_STFT,
        ),
        summary="ILRMA with a penalty on the inconsistency that the filters would give white noise.",
        advice="The baseline for ODCR.",
        cost=_IVA_COST + r" + \beta \sum_n \mathbb E\," + _INCONSISTENCY,
        paper=f"Section III-B of {KOJIMA_PAPER}",
        memory=estimate_nmf_bytes,
    ),
    Method(
        "odcr-ilrma",
        "ODCR-ILRMA",
        lambda task, **settings: run_ilrma(task, consistency="odcr", **settings),
        (
            s.declare_consistency_weight(1e3, "1e4", "γ", 1e8),
            s.TEMPERING,
            s.declare_n_bases(10),
            s.iterations(400),
            *s.KOJIMA_STFT,
        ),
        summary="ILRMA with a penalty on the inconsistency of its actual outputs, optionally tempered.",
        advice="Music on which ILRMA fails for some seeds.",
        cost=_IVA_COST + r" + \tilde\gamma \sum_n " + _INCONSISTENCY,
        paper=KOJIMA_PAPER,
        memory=estimate_nmf_bytes,
    ),
    Method(
        "fastmnmf",
        "FastMNMF",
        lambda task, **settings: run_fastmnmf(task, **settings),
        (s.declare_n_bases(12), s.iterations(60), *s.stft_settings("hann", 256, overlap=4)),
        summary="Each source, and the noise, has an NMF spectrum and a full-rank spatial covariance.",
        advice="Noise and reverberation, or more sources than microphones.",
        cost=_IVA_COST + r",\quad v_n(f,t) = \sum_s g_{sn} \sum_k t_{fks}\,v_{kts}",
        paper="K. Sekiguchi, Y. Bando, A. A. Nugraha, K. Yoshii and T. Kawahara, Fast Multichannel "
        "Nonnegative Matrix Factorization With Directivity-Aware Jointly-Diagonalizable Spatial Covariance "
        "Matrices for Blind Source Separation (2020)",
        underdetermined=True,
        memory=estimate_nmf_bytes,
    ),
    Method(
        "cacgmm",
        "cACGMM",
        lambda task, **settings: run_cacgmm(task, **settings),
        (s.iterations(50), *s.stft_settings("hann", 128, overlap=4)),
        summary="Clusters the time-frequency points by their spatial direction, and masks the microphone.",
        advice="The standard baseline for more sources than microphones, and for known turns.",
        cost=r"-\sum_{f,t} \log \sum_n \frac{\alpha_{fn}}{\det \mathbf B_{fn}\,"
        r"(\mathbf z^{\mathsf H}\mathbf B_{fn}^{-1}\mathbf z)^M},"
        r"\quad \mathbf z = \mathbf x / \lVert \mathbf x \rVert",
        paper="N. Ito, S. Araki and T. Nakatani, Complex Angular Central Gaussian Mixture Model for "
        "Directional Statistics in Mask-Based Microphone Array Signal Processing (2016)",
        underdetermined=True,
        guided=True,
        memory=estimate_cacgmm_bytes,
    ),
)
