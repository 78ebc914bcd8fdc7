"""Array type aliases for annotations. Docstrings give the shapes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Real = NDArray[np.floating[Any]]
Complex = NDArray[np.complexfloating[Any, Any]]
Integer = NDArray[np.integer[Any]]
