"""Objective scores of separated sources against their references.

scores            the metric registry, and the values of one separation
scene_scorer      all that a scene's references and activity allow, or the estimate without references
scorer            input validation and scoring
matching          assignment of estimates to references
bss_eval          SDR, SIR, SAR, sources SDR and SI-SDR in closed form
extras            STOI, ESTOI, PESQ and framewise SDR, from their packages
diarization       the diarization error rate
estimation        the estimated SDR, without references
verdicts          "probably best" and "failed", from an estimated SDR
oracle            the oracle Wiener mask
delay             the constant delay of an estimate
projection        least-squares projection onto filtered references
reference_checks  detection of references that do not match the mixture
"""

from bsscore.metrics.scorer import VARIANT, Scorer, estimate_scoring_bytes, evaluate
from bsscore.metrics.scores import EXTRA_METRICS, METRICS, PERMUTATION_ERROR, Metric, Scores

__all__ = [
    "EXTRA_METRICS",
    "METRICS",
    "PERMUTATION_ERROR",
    "VARIANT",
    "Metric",
    "Scorer",
    "Scores",
    "estimate_scoring_bytes",
    "evaluate",
]
