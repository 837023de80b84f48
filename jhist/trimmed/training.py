"""The rows that a fit or a grid keeps, for what is asked of it later."""

from dataclasses import dataclass

import numpy as np

from jhist._device.transfer import Stored, private_floats
from jhist.histograms import Histograms
from jhist.trimmed.scaling import Standard
from jhist.trimmed.search.data import Data
from jhist.trimmed.weights import RowWeights


@dataclass(frozen=True)
class Training:
    """`x` holds this process's rows as the fit sees them. The rest is as in `Data`."""

    x: Stored
    histograms: Histograms | None
    standard: Standard
    sizes: np.ndarray
    weights: RowWeights | None = None
    gaps: bool = False
    precisions: np.ndarray | None = None

    @staticmethod
    def of(data: Data, X: object) -> "Training":
        h, x = X if isinstance(X, Histograms) else None, data.tables[0]
        # The caller may change an ordinary table later. Coordinates are the fit's own.
        rows = Stored(private_floats(x) if h is None else x)
        return Training(
            rows, h, data.standard, data.sizes, data.weights, data.gaps, data.precisions
        )

    @property
    def data(self) -> Data:
        rest = self.sizes, self.weights, self.gaps, self.precisions
        return Data([self.x.resident], self.standard, *rest)
