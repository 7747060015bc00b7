"""The decorators that all Numba code uses, and the argument types that kernels declare."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any, TypeAlias, TypeVar, cast, get_type_hints

import numpy as np
from numba import config, from_dtype, njit, types
from numba.core.registry import cpu_target
from numpy.typing import NDArray

from gumbelmax._loading import LOADING

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they go without reference counts. `fastmath` would delete their tests for NaN.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def _input(dimensions: int, layout: str, element: Any = None) -> Callable[[Any], Any]:
    return lambda dtype: types.Array(element or from_dtype(dtype), dimensions, layout, readonly=True, aligned=False)


def _output(dimensions: int, layout: str, element: Any = None) -> Callable[[Any], Any]:
    return lambda dtype: types.Array(element or from_dtype(dtype), dimensions, layout)


# Rows may lie any distance apart, but the elements of a row must be adjacent.
ValueRow: TypeAlias = Annotated[NDArray[Any], _input(1, "C")]
ValueRows: TypeAlias = Annotated[NDArray[Any], _input(2, "A")]
CopiedRows: TypeAlias = Annotated[NDArray[Any], _output(2, "A")]
Words: TypeAlias = Annotated[NDArray[np.uint64], _input(1, "C", types.uint64)]
Bytes: TypeAlias = Annotated[NDArray[np.uint8], _input(1, "C", types.uint8)]
Word: TypeAlias = Annotated[int, lambda dtype: types.uint64]
Integers: TypeAlias = Annotated[NDArray[np.int64], _output(1, "C", types.int64)]
IntegerRows: TypeAlias = Annotated[NDArray[np.int64], _output(2, "A", types.int64)]
FlagRows: TypeAlias = Annotated[NDArray[np.bool_], _output(2, "A", types.uint8)]
Floats: TypeAlias = Annotated[NDArray[np.float64], _output(1, "C", types.float64)]
FloatRows: TypeAlias = Annotated[NDArray[np.float64], _output(2, "A", types.float64)]

# Inside Numba code only: a pointer from `address` or a scratch function, and a vector from a traced function.
Address: TypeAlias = Any
Vector: TypeAlias = Any


def _declared_type(hint: Any, dtype: np.dtype[Any]) -> Any:
    if hasattr(hint, "__metadata__"):
        hint = hint.__metadata__[0]
    if not isinstance(hint, type):
        return hint(dtype)
    if issubclass(hint, tuple):
        fields = get_type_hints(hint, include_extras=True).values()
        return types.BaseTuple.from_types([_declared_type(field, dtype) for field in fields], hint)
    return {bool: types.boolean, int: types.int64, float: types.float64}[hint]


@cache
def _fingerprint() -> str:
    digest = hashlib.sha256(repr(cpu_target.target_context.codegen().magic_tuple()).encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:12]


def _compile(function: Any, dtype: np.dtype[Any]) -> Any:
    if config.DISABLE_JIT:
        raise RuntimeError("gumbelmax's kernels cannot run as plain Python; unset NUMBA_DISABLE_JIT")
    hints = get_type_hints(function, include_extras=True)
    signature = tuple(_declared_type(hints[name], dtype) for name in inspect.signature(function).parameters)
    # Numba names cache files after the function, and checks only that function's own source file. A name of its own
    # for each dtype, CPU and state of this package rules out stale code, and two processes sharing out one file.
    variant = FunctionType(function.__code__, function.__globals__)
    variant.__qualname__ = f"{function.__name__}_{dtype.name}_{_fingerprint()}"
    try:
        compiled = njit(signature, nogil=True, cache=True, **_OPTIONS)(variant)
    except (RuntimeError, OSError):  # no cache folder is writable
        compiled = njit(signature, nogil=True, **_OPTIONS)(variant)
    return compiled.get_overload(signature)


def kernel(function: Function) -> Function:
    """Compile a function for Python callers, from its annotations, once for each dtype of its first argument.

    Calls skip Numba's dispatch, which would cost more than a small job and compile again for each layout and
    read-only flag. So nothing checks the arguments: the caller must pass what the annotations say.
    """
    variants: dict[np.dtype[Any], Any] = {}

    @wraps(function)
    def call(*arguments: Any) -> Any:
        dtype = arguments[0].dtype
        if (variant := variants.get(dtype)) is None:
            with LOADING:
                variant = variants[dtype] = variants.get(dtype) or _compile(function, dtype)
        return variant(*arguments)

    return cast(Function, call)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, njit(no_cpython_wrapper=True, **_OPTIONS)(function))
