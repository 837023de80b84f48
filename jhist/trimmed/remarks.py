"""What the summary of a trimmed fit says about its rows."""

import numpy as np

from jhist._tables.frames import preview
from jhist._tables.text import count_of
from jhist.histograms.clusterer import Schema
from jhist.trimmed.tails import Tails
from jhist.trimmed.training import Training

_NAMED = 5
_FEW_ROWS = 40
_HEAVY_TRIMMING = 0.21  # past the largest α of the usual grid
_MANY_DOUBTFUL = 0.05  # of the rows; round clusters three deviations apart have about this
_MORE_OUTLIERS = 0.01  # than are trimmed; a smaller excess is the estimate's own error
_FEW_OUTLIERS = 0.5  # of what is trimmed


def trimmed_rows(labels: np.ndarray, schema: Schema, nearness: np.ndarray | None) -> str:
    """With a few names: the farthest, if `nearness` is known."""
    rows = np.flatnonzero(labels < 0)
    if nearness is not None:
        # A row with nothing observed is labelled -1 without being far.
        rows = rows[nearness[rows] > -np.inf]
        rows = rows[np.argsort(nearness[rows], kind="stable")]
    if not len(rows):
        return f"No {schema.noun} is trimmed."
    count = f"{count_of(len(rows), schema.noun)} ({len(rows) / len(labels):.1%})"
    lead = ", such as" if nearness is None else ", of which the farthest are"
    names = preview(rows[:_NAMED] if schema.rows is None else [*schema.rows[rows[:_NAMED]]])
    return f"Trimmed: {count}{lead if len(rows) > _NAMED else ', namely'} {names}."


def missing_cells(gaps: np.ndarray) -> str:
    text = f"{gaps.mean():.1%} of the cells are missing, and rows were fitted on those they have."
    empty = int(gaps.all(axis=1).sum())
    return text + f" With none, {count_of(empty, 'row')} got -1." * bool(empty)


def frail(labels: np.ndarray, noun: str) -> list[str]:
    found = []
    if len(labels) < _FEW_ROWS:
        found.append(
            f"With only {count_of(len(labels), noun)}, another seed may well give other groups."
        )
    if (share := np.mean(labels < 0)) > _HEAVY_TRIMMING:
        found.append(f"The {share:.0%} that are trimmed could hold a group of their own.")
    return found


def doubtful_rows(doubtful: np.ndarray, noun: str) -> list[str]:
    if doubtful.mean() < _MANY_DOUBTFUL:
        return []
    return [f"{doubtful.mean():.0%} of the {noun}s nearly got another label. See assignments()."]


def unsuitable_alpha(tails: Tails | None) -> list[str]:
    # Asking rows in other processes would need all of them to ask too.
    if tails is None or not isinstance(tails.training, Training) or tails.training.data.shared:
        return []
    share, remedy = tails.contamination(), "reweighted() trims that share."
    if share > tails.alpha + _MORE_OUTLIERS:
        return [f"About {share:.1%} look like outliers, which is more than α. {remedy}"]
    if share < _FEW_OUTLIERS * tails.alpha:
        return [f"Only {share:.1%} look like outliers, so ordinary ones are trimmed. {remedy}"]
    return []
