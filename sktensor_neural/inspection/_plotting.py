"""What the displays share. Matplotlib is imported only when one of them draws."""

from typing import Any

import numpy as np


def axes_for(ax: Any, size: tuple[float, float] | None = None) -> Any:
    """Return ``ax``, or the axes of a new figure."""
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            "Plots need matplotlib. Install it with: pip install 'sktensor-neural[plot]'"
        ) from error
    return plt.subplots(figsize=size, layout="constrained")[1]


def literal(text: Any) -> str:
    """Return a user's text in a form that matplotlib shows as it is, and not as mathematics."""
    return str(text).replace("$", r"\$")


def legend(ax: Any, handles: list[Any], labels: list[Any], **options: Any) -> Any:
    """Add a legend that keeps every label, even one that starts with an underscore."""
    box = ax.legend(handles, ["."] * len(handles), frameon=False, **options)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set_text(literal(label))
    return box


def colors(n: int) -> Any:
    """Return ``n`` distinct colours for categories."""
    from matplotlib import colormaps

    if n <= 20:
        return colormaps["tab10" if n <= 10 else "tab20"](np.arange(n))
    return colormaps["turbo"](np.linspace(0, 1, n))


def ticks(axis: Any, labels: list[Any], places: Any = None, most: int = 40) -> None:
    """Label an axis's categories; of more than ``most``, only some."""
    places = np.arange(len(labels)) if places is None else places
    step = -(-len(labels) // most)
    axis.set_ticks(places[::step], [literal(label) for label in labels[::step]])
