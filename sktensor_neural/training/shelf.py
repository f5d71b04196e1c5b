"""Memory for a table that grows, so that adding a few rows does not copy the others."""

import threading
import weakref
from typing import Any

from numpy.typing import NDArray

from ..kernels.cpu.simd import aligned_zeros

Array = NDArray[Any]

_lock = threading.Lock()


class Shelf:
    """Rows with room to spare. Its tables all start at the first row, and so share memory."""

    def __init__(self, n_rows: int, width: int) -> None:
        # The system commits no memory to the spare rows until they are written.
        self._rows = aligned_zeros((n_rows + n_rows // 4 + 256, width))
        self._lent: list[weakref.ref[Array]] = []

    def lend(self, n_rows: int) -> Array:
        """Return a table of the first rows."""
        table = self._rows[:n_rows]
        self._lent = [*(lent for lent in self._lent if lent() is not None), weakref.ref(table)]
        return table

    def _can_extend(self, table: Array, n_rows: int, to_write: bool) -> bool:
        others = (other for lent in self._lent if (other := lent()) is not None)
        return n_rows <= len(self._rows) and not any(
            other is not table and (to_write or len(other) > len(table)) for other in others
        )

    @staticmethod
    def extend(
        shelf: Shelf | None, table: Array, n_rows: int, to_write: bool
    ) -> tuple[Shelf, Array]:
        """Return a shelf, and on it a table of ``n_rows`` rows that starts as ``table`` does.

        The rows move to a new shelf if a living table uses those to be added, or, with
        ``to_write``, if any but ``table`` is alive.
        """
        with _lock:
            if shelf and shelf._can_extend(table, n_rows, to_write):
                return shelf, shelf.lend(n_rows)
        shelf = Shelf(n_rows, table.shape[1])
        longer = shelf.lend(n_rows)
        longer[: len(table)] = table
        return shelf, longer
