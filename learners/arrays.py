"""Names for the array types that annotations use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]
Floats32 = NDArray[np.float32]
Reals = NDArray[np.floating[Any]]
"""Features: float32 or float64, as their source has them."""
Ints = NDArray[np.int64]
