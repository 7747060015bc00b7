"""Rows in their own library's frame, so that their types and index stay as they are.

Each library is called directly: a layer such as Narwhals takes many times as long as the sample of a small frame.
"""

import pickle
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from gumbelmax.sampling.ordering import Positions
from gumbelmax.tables.arrow import take_rows


class Rows(ABC):
    def __init__(self, native: Any) -> None:
        self.native = native

    @staticmethod
    def of(native: Any) -> "Rows":
        if isinstance(native, pa.Table):
            return ArrowRows(native)
        return PandasRows(native) if hasattr(native, "iloc") else PolarsRows(native)

    def names(self) -> list[Any]:
        return self.native.columns

    def column(self, name: Any) -> Any:
        return self.native[name]

    def plain_numbers(self, column: Any) -> Any:
        """A column as a NumPy array, where that is quicker than by way of Arrow; otherwise None."""
        return None

    def between(self, start: int, stop: int) -> Self:
        return type(self)(self.native.slice(start, stop - start))

    def select(self, chosen: Sequence[Any], names: list[Any]) -> Self:
        """Some of its `names`. They go by position, since Polars reads some names as patterns."""
        return self if chosen == names else type(self)(self._at([*map(names.index, chosen)]))

    def take(self, indices: Positions) -> Self:
        return type(self)(self.gather(indices))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(cls._stacked([part.native for part in parts if len(part.native)] or [parts[0].native]))

    @abstractmethod
    def gather(self, indices: Positions) -> Any:
        """A frame of some rows, which may keep this one's memory alive."""

    @abstractmethod
    def with_column(self, name: str, values: Any) -> Any: ...

    @abstractmethod
    def _at(self, places: list[int]) -> Any: ...

    @staticmethod
    @abstractmethod
    def _stacked(frames: list[Any]) -> Any: ...


class ArrowRows(Rows):
    def names(self) -> list[Any]:
        return self.native.schema.names

    def gather(self, indices: Positions) -> Any:
        return take_rows(self.native, indices)

    def with_column(self, name: str, values: Any) -> Any:
        return self.native.append_column(name, pa.array(values))

    def _at(self, places: list[int]) -> Any:
        return self.native.select(places)

    @staticmethod
    def _stacked(frames: list[Any]) -> Any:
        return pa.concat_tables(frames, promote_options="permissive")


class PolarsRows(Rows):
    def plain_numbers(self, column: Any) -> Any:
        return column.to_numpy() if column.dtype.is_float() and not column.null_count() else None

    def gather(self, indices: Positions) -> Any:
        return self.native[indices] if len(indices) else self.native.clear()

    def take(self, indices: Positions) -> Self:
        taken = self.gather(indices)
        if sys.modules["polars"].Object not in taken.dtypes:
            taken = pickle.loads(pickle.dumps(taken))  # its strings are views, which keep their whole batch alive
        return type(self)(taken)

    def with_column(self, name: str, values: Any) -> Any:
        return self.native.hstack([sys.modules["polars"].Series(name, values)])

    def _at(self, places: list[int]) -> Any:
        return self.native[:, places]

    @staticmethod
    def _stacked(frames: list[Any]) -> Any:
        return sys.modules["polars"].concat(frames)


class PandasRows(Rows):
    def names(self) -> list[Any]:
        return self.native.columns.tolist()

    def column(self, name: Any) -> Any:
        # Among several levels, a name that ends in empty ones could select a frame.
        return self.native.iloc[:, self.names().index(name)] if isinstance(name, tuple) else self.native[name]

    def plain_numbers(self, column: Any) -> Any:
        return column.to_numpy() if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf" else None

    def between(self, start: int, stop: int) -> Self:
        return type(self)(self.native.iloc[start:stop])

    def gather(self, indices: Positions) -> Any:
        return self.native.take(indices)

    def with_column(self, name: str, values: Any) -> Any:
        return self.native.assign(**{name: values})

    def _at(self, places: list[int]) -> Any:
        return self.native.iloc[:, np.array(places, np.int64)]

    @staticmethod
    def _stacked(frames: list[Any]) -> Any:
        return sys.modules["pandas"].concat(frames)
