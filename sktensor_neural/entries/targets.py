"""Read values and weights, and decide what they are: links, labels, real values or counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import column_or_1d

from .columns import Array
from .reading import Entries, as_container, is_tensor, read_entries


@dataclass(frozen=True)
class Targets:
    """What was observed. Under Bernoulli loss, values are 0 or 1 and index ``classes``."""

    loss: str
    values: Array | None  # float64; None for links
    classes: Array | None = None


_LINK_LOSSES = ("auto", "bernoulli", "softmax")


def _links(loss: str) -> Targets:
    return (
        Targets(loss, None) if loss == "softmax" else Targets("bernoulli", None, np.array([0, 1]))
    )


def name_of(y: Any) -> str:
    """Return what messages call ``y``."""
    name = getattr(y, "name", None)
    return "y" if name is None or name == "" else f"y (column {name!r})"


def read_y(y: Any) -> Array:
    """Return ``y`` as a 1-D array with nothing missing or infinite."""
    title, values = name_of(y), np.asarray(y)
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must hold real values.")
    if values.ndim != 1:
        values = column_or_1d(values, warn=True)
    if (missing := pd.isna(values) | np.ma.getmask(y).ravel()).any():
        raise ValueError(
            f"{title} is missing (NaN) in row {np.argmax(missing)}. "
            "Drop that row: an entry that a table leaves out is missing already."
        )
    if values.dtype == object:
        values = pd.Series(values).infer_objects().to_numpy()
    if values.dtype.kind == "f" and (infinite := np.isinf(values)).any():
        raise ValueError(f"{title} is infinite in row {np.argmax(infinite)}. Drop that row.")
    return values


def as_numbers(values: Array, source: str, loss: str) -> Array:
    """Return values for a Gaussian or Poisson loss, in float64."""
    if values.dtype.kind not in "biuf" and pd.api.types.infer_dtype(values) != "decimal":
        row = int(np.argmax(pd.isna(pd.to_numeric(values, errors="coerce"))))
        raise ValueError(
            f"{source} holds {values[row : row + 1].tolist()[0]!r} in row {row}, but a {loss} "
            "loss needs numbers: convert it with pandas.to_numeric. If these are labels: "
            "Only binary classification is supported."
        )
    numbers = values.astype(np.float64)
    if loss == "poisson" and (negative := numbers < 0).any():
        row = int(np.argmax(negative))
        raise ValueError(
            f"loss='poisson' needs counts of 0 or more, but {source} holds {numbers[row]} in "
            f"row {row}. Use loss='gaussian' for signed values."
        )
    return numbers


def are_counts(values: Array) -> bool:
    """Say whether all values are positive whole numbers, as in an event log."""
    are_whole = values.dtype.kind != "f" or (values == np.floor(values)).all()
    return bool(are_whole and (values >= 1).all())


def as_binary(values: Array, classes: Array, source: str) -> Array:
    """Return 1 for the second class and 0 for the first."""
    positive = values == classes[1]
    if (other := ~positive & (values != classes[0])).any():
        row = int(np.argmax(other))
        raise ValueError(
            f"{source} holds {values[row : row + 1].tolist()[0]!r} in row {row}, but the fitted "
            f"classes are {classes.tolist()}."
        )
    return np.asarray(positive, np.float64)


def _labels(values: Array, source: str) -> Targets:
    distinct = pd.unique(values)
    if len(distinct) > 2:
        continuous = values.dtype.kind == "f" and (distinct != np.floor(distinct)).any()
        raise ValueError(
            f"Only binary classification is supported. {source} holds {len(distinct)} distinct "
            f"{'continuous ' if continuous else ''}values; use loss='gaussian' or 'poisson' "
            "for numbers."
        )
    if len(distinct) < 2:
        raise ValueError(
            f"{source} holds only one class, {distinct.tolist()[0]!r}. For links, whose non-links "
            "are sampled, pass a table with y=None or a tensor of ones. For a constant value, "
            "pass loss='gaussian'."
        )
    if len({isinstance(label, str) for label in distinct}) > 1:
        raise ValueError(f"{source} mixes text and numbers: {distinct.tolist()}. Use one kind.")
    classes = np.sort(distinct)
    return Targets("bernoulli", as_binary(values, classes, source), classes)


def resolve(values: Array, loss: str, source: str) -> Targets:
    """Read values under a loss, which "auto" leaves to them. ``source`` names them in messages."""
    if loss == "softmax":
        raise ValueError(
            f"loss='softmax' ranks links, but {source} holds values. Pass only the links: a table "
            "with y=None, or a tensor of ones. Their strengths can be sample_weight."
        )
    if loss == "auto":
        if values.dtype.kind in "biuf":
            binary = ((values == 0) | (values == 1)).all()
        else:
            binary = len(pd.unique(values)) <= 2
        loss = "bernoulli" if binary else "gaussian"
    if loss == "bernoulli":
        return _labels(values, source)
    numbers = as_numbers(values, source, loss)
    if loss == "poisson" and not numbers.any():
        raise ValueError(f"{source} holds only zeros, and loss='poisson' needs a positive count.")
    return Targets(loss, numbers)


def _tensor_targets(values: Array, loss: str) -> Targets:
    if loss in _LINK_LOSSES and are_counts(values):
        ones = np.count_nonzero(values == 1)
        if loss != "auto" or ones == len(values):
            return _links(loss)
        if 2 * ones > len(values):
            raise ValueError(
                f"X holds counts of which {ones / len(values):.1%} are 1, like an event log whose "
                "repeats were summed. Choose a loss: loss='bernoulli' treats every entry as a "
                "link, while loss='poisson' or loss='gaussian' models the stored counts."
            )
    return resolve(values, loss, "X")


def _read_weights(sample_weight: Any) -> Array | None:
    if sample_weight is None or (isinstance(sample_weight, int | float) and sample_weight > 0):
        return None
    try:
        weights = np.asarray(sample_weight, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers: {error}.") from None
    if weights.ndim != 1:
        raise ValueError(f"sample_weight must be 1-D or positive, but has shape {weights.shape}.")
    if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        row = int(np.argmax(bad))
        raise ValueError(
            f"sample_weight must be finite and not negative, but is {weights[row]} in row {row}."
        )
    if not weights.any():
        raise ValueError("Every sample_weight is zero, so there is nothing to learn from.")
    return weights


def weight_unit(sample_weight: Any) -> float:
    """Return the weight that `align` scales to 1, so that later calls can weigh alike."""
    if (weights := _read_weights(sample_weight)) is None:
        return 1.0 if sample_weight is None else float(sample_weight)
    return float(weights.max() * np.mean(weights[weights > 0] / weights.max()))


def align(
    entries: Entries, y: Array | None, sample_weight: Any
) -> tuple[Entries, Array | None, Array | None]:
    """Return the entries that count, their values, and their weights scaled to average 1.

    A stored NaN or a weight of 0 is the same as leaving the entry out.
    """
    values, weights, keep = entries.values, _read_weights(sample_weight), None
    if values is None:
        values = y
        if y is not None and len(y) != len(entries):
            raise ValueError(f"X has {len(entries)} rows, but y has {len(y)}.")
    elif (missing := np.isnan(values)).any():
        keep = ~missing
    if weights is not None:
        if len(weights) != len(entries):
            if entries.shape is None or len(weights) != entries.shape[0]:
                slices = f" or per slice ({entries.shape[0]})" if entries.shape else ""
                raise ValueError(
                    f"sample_weight has {len(weights)} values, but needs one per entry "
                    f"({len(entries)}){slices}."
                )
            weights = weights[entries.columns[0].codes]
        if not weights.all():
            keep = weights > 0 if keep is None else keep & (weights > 0)
    if keep is not None:
        entries = entries.take(keep)
        values = None if values is None else values[keep]
        weights = None if weights is None else weights[keep]
    if not len(entries):
        raise ValueError("X has no observed entries (0 samples).")
    if weights is not None:
        weights = weights / weights.max()
        weights = None if (weights == 1).all() else weights / weights.mean()
    return entries, values, weights


def read_training(
    X: Any, y: Any, sample_weight: Any, loss: str, classes: Any = None, time_mode: Any = None
) -> tuple[Entries, Targets, Array | None]:
    """Read the arguments of ``fit``, and resolve the loss. ``classes`` may list both labels."""
    X = as_container(X)
    if classes is not None and (y is not None or is_tensor(X)):
        if loss not in ("auto", "bernoulli"):
            raise ValueError(f"classes lists labels, but loss={loss!r} has none.")
        classes, source = _labels(read_y(classes), "classes").classes, "X" if is_tensor(X) else "y"
        entries, values, weights = align(
            read_entries(X, time_mode), None if is_tensor(X) else read_y(y), sample_weight
        )
        assert values is not None
        return entries, Targets("bernoulli", as_binary(values, classes, source), classes), weights
    if is_tensor(X):
        entries, values, weights = align(read_entries(X, time_mode), None, sample_weight)
        assert values is not None
        return entries, _tensor_targets(values, loss), weights
    weights, source = _read_weights(sample_weight), name_of(y)
    if y is None:
        if loss not in _LINK_LOSSES:
            raise ValueError(
                f"loss={loss!r} on a table requires y to be passed, but the target y is None."
            )
    else:
        y = read_y(y)
        # scikit-learn expects complaints about y and the weights to come before those about X.
        if loss == "bernoulli" and len(y):
            _labels(y[weights > 0] if weights is not None and len(weights) == len(y) else y, "y")
    entries, values, weights = align(read_entries(X, time_mode), y, weights)
    return entries, _links(loss) if values is None else resolve(values, loss, source), weights
