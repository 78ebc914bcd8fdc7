"""The colours that every figure, player and table shares."""

# Okabe and Ito's colour-blind-safe palette. Its black and yellow are replaced by a grey and an olive,
# which are visible on both light and dark backgrounds.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999933", "#888888")
NEUTRAL = "#888888"
SPECTROGRAM_SCALE = "Magma"


def get_colour(index: int) -> str:
    """Return the hex colour of the 0-based source or series `index`. The palette repeats."""
    return PALETTE[index % len(PALETTE)]
