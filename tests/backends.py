"""Where the shared tests put their data. A back end adds an entry here and runs them all."""

import numpy as np


class Host:
    """NumPy arrays on the CPU."""

    def put(self, x):
        """`x` as this back end's array, with the same strides."""
        return x if isinstance(x, np.ndarray) else np.asarray(x)

    def get(self, result):
        """A result, which must be of this back end's type, as a NumPy array."""
        assert isinstance(result, np.ndarray)
        return result


BACKENDS = {"cpu": Host}
