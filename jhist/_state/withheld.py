"""What stands where a saved result has left its training data out."""

from typing import NoReturn


class Withheld:
    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise ValueError(
            "This needs the training data, which was left out when the result was saved. Fit it "
            "again, or save it with training_data=True."
        )
