"""Leaving the training data out of a result's state."""

import dataclasses
from typing import Any

from jhist._state.classes import name_of
from jhist._state.codec import State, encode
from jhist._state.withheld import Withheld


def without_training_data(result: object) -> State:
    if _lists_a_table(result):
        raise ValueError("A table is its data, so it cannot be saved with training_data=False.")
    return encode(result, _substitute)


def _lists_a_table(result: object) -> bool:
    if isinstance(result, dict):
        result = [*result.values()]
    if isinstance(result, list | tuple):
        return any(map(_lists_a_table, result))
    return name_of(type(result)) == "Histograms"


def _substitute(part: Any) -> object:
    """By stored names, so that saving a table imports no estimator."""
    match name_of(type(part)):
        case "PolytheticClustering" if hasattr(part, "labels_"):
            raise ValueError(
                "A polythetic tree predicts by comparing new units with its own, so it cannot be "
                "saved with training_data=False."
            )
        case "Tails":
            return part.with_learnt()
        case "Units":
            return dataclasses.replace(part, data=Withheld())
        case "Training" | "Read" | "Task" | "Donors" | "Atlas":
            return Withheld()
    return part
