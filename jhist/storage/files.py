"""Saving a result as one file, and loading it."""

import inspect
import json
import os
import pkgutil
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jhist._state.codec import LaterFormat, State, check_format, encode, restore
from jhist._tables.checks import check_flag
from jhist.storage.pickles import Untrusted, check_trusted, load_pickle
from jhist.storage.withholding import without_training_data

_DOCUMENT = "jhist.json"
_ZIP_MARK = b"PK"
_SIGNS_OF_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    LookupError,
    TypeError,
    ValueError,
)


def save(result: object, path: str | os.PathLike[str], *, training_data: bool = True) -> None:
    """Store a table, fit, tree, grid or embedding in one file of plain arrays and JSON.

    Every later release opens it. If saving is interrupted, an earlier file stays whole.

    Parameters
    ----------
    result : object
        Any of jhist's results, or a list or dict of them. Your own measure is stored by its name
        alone, and so must be a function or class at the top level of a module.
    path : str or path
        The file, which by custom ends in ".jhist".
    training_data : bool, default True
        With False the file leaves out the values that were fitted, and the model still predicts
        as before. It keeps the rows' names and labels. An embedding then places no new units, and
        a table or a polythetic tree is refused.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> h = jhist.datasets.iris_histograms()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     jhist.save(h, pathlib.Path(folder, "iris.jhist"))
    ...     jhist.load(pathlib.Path(folder, "iris.jhist")) == h
    True
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"save takes the result and then a path, got {type(path).__name__} second.")
    check_flag("training_data", training_data)
    state = encode(result) if training_data else without_training_data(result)
    state.document["foreign"] = [_importable_name(code) for code in state.foreign]
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {target.parent} to save in.")
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder. Name a file in it.")
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            _write(state, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _importable_name(code: object) -> str:
    """A user's function or class is stored as its name alone."""
    name = f"{getattr(code, '__module__', '')}.{getattr(code, '__qualname__', '<')}"
    # A method's name would not bring its object back.
    if "<" in name or (inspect.ismethod(code) and not inspect.isclass(code.__self__)):
        raise TypeError(
            f"Cannot save {code!r}, which is neither part of a jhist result nor a function or "
            "class at the top level of a module. Define it there, or use pickle."
        )
    return name


def _write(state: State, file: BinaryIO) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        document = state.document | {"arrays": len(state.arrays)}
        archive.writestr(_DOCUMENT, json.dumps(document, allow_nan=False))
        for number, array in enumerate(state.arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _read(file: BinaryIO, trusted: list[str]) -> Any:
    with zipfile.ZipFile(file) as archive:
        if spoilt := archive.testzip():
            raise zipfile.BadZipFile(f"its part {spoilt} fails its checksum")
        check_format(document := json.loads(archive.read(_DOCUMENT)))
        members = (archive.open(f"{number}.npy") for number in range(document["arrays"]))
        arrays = [np.lib.format.read_array(member, allow_pickle=False) for member in members]
    return restore(document, arrays, [_imported(name, trusted) for name in document["foreign"]])


def _imported(name: str, trusted: list[str]) -> object:
    check_trusted(name, trusted)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ImportError(f"The file needs {name}. Define or install it first.") from error


def load(path: str | os.PathLike[str], *, trusted: Iterable[str] = ()) -> Any:
    """Open what `save` stored, or a pickle of one of jhist's results, from any release since 0.1.0.

    It runs no code from the file: it builds only jhist's classes, and those that arrays and names
    are made of.

    Parameters
    ----------
    path : str or path
        The file.
    trusted : iterable of str, optional
        The dotted names of further classes, functions or whole packages to admit, such as
        "my_module.my_measure". The file can then run any of them.

    Returns
    -------
    object
        The result as today's object, which predicts as the stored one did.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> tree = jhist.MonotheticClustering(3).fit(jhist.datasets.iris_histograms())
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     jhist.save(tree, pathlib.Path(folder, "tree.jhist"))
    ...     jhist.load(pathlib.Path(folder, "tree.jhist")).rules() == tree.rules()
    True
    """
    names = [trusted] if isinstance(trusted, str) else [*trusted]
    with Path(path).expanduser().open("rb") as file:
        is_zip = file.read(len(_ZIP_MARK)) == _ZIP_MARK
        file.seek(0)
        try:
            return (_read if is_zip else load_pickle)(file, names)
        except (Untrusted, LaterFormat) as refusal:
            raise ValueError(*refusal.args) from None
        except _SIGNS_OF_DAMAGE as error:
            raise ValueError(f"{path} is damaged, or jhist did not store it: {error}.") from error
