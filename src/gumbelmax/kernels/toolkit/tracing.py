"""Let Numba code call functions written on `Lanes`."""

from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model
from numba.np.numpy_support import as_dtype

from gumbelmax.kernels.toolkit import lanes
from gumbelmax.kernels.toolkit.lanes import Lanes, Pointer


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, width: int) -> None:
        self.element, self.width = element, width
        super().__init__(name=f"{element}x{width}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, lanes.llvm_type(vector.element, vector.width))


class Array:
    """A Numba array, as a traced function sees it."""

    def __init__(self, start: Pointer, size: Lanes, byte_strides: list[Lanes]) -> None:
        self.start, self.size, self.byte_strides = start, size, byte_strides


def _from_numba(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        parts = [_from_numba(context, builder, part, builder.extract_value(value, i)) for i, part in enumerate(kind)]
        return kind.instance_class(*parts) if isinstance(kind, types.BaseNamedTuple) else tuple(parts)
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        strides = [Lanes(stride, "i8") for stride in cgutils.unpack_tuple(builder, array.strides)]
        return Array(Pointer(array.data, as_dtype(kind.dtype)), Lanes(array.nitems, "i8"), strides)
    if isinstance(kind, types.CPointer):
        return Pointer(value, as_dtype(kind.dtype))
    return Lanes(value, kind.element if isinstance(kind, _VectorType) else as_dtype(kind))


def _numba_type(result: Any) -> Any:
    if result is None:
        return types.none
    if isinstance(result, tuple):
        return types.BaseTuple.from_types([_numba_type(part) for part in result], type(result))
    if isinstance(result, Pointer):
        return types.CPointer(from_dtype(result.dtype))
    return _VectorType(result.dtype, result.width) if result.width else from_dtype(result.dtype)


def _to_numba(context: Any, builder: Any, result: Any) -> Any:
    if result is None:
        return context.get_dummy_value()
    if isinstance(result, tuple):
        parts = [_to_numba(context, builder, part) for part in result]
        return context.make_tuple(builder, _numba_type(result), parts)
    return result.value


def traced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function on `Lanes`, `Pointer`s and tuples of them callable from Numba code, which inlines it.

    Its operators are resolved by Python, not by Numba's type inference, which keeps compilation short.
    """

    def emit(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
        with lanes.emitting_to(builder):
            return function(*(_from_numba(context, builder, *pair) for pair in zip(kinds, values, strict=True)))

    @cache
    def signature(*kinds: Any) -> Any:
        context = cpu_target.target_context
        shape = ir.FunctionType(ir.VoidType(), [context.get_value_type(kind) for kind in kinds])
        rehearsal = ir.Function(ir.Module(), shape, "rehearsal")
        return _numba_type(emit(context, ir.IRBuilder(rehearsal.append_basic_block()), kinds, rehearsal.args))(*kinds)

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, kinds: Any, keywords: Any) -> Any:
            return signature(*map(types.unliteral, kinds))

    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return _to_numba(context, builder, emit(context, builder, call.args, values))

    infer_global(function, types.Function(Template))
    lower_builtin(function, types.VarArg(types.Any))(lower)
    return function


@traced
def address(array: Array, *index: Lanes) -> Pointer:
    """Point at `array[index]`, or at its start. Indexing a pointer skips Numba's test for negative indices."""
    place = array.start.view("u1")
    for position, stride in zip(index, array.byte_strides, strict=False):
        place += position * stride
    return place.view(array.start.dtype)


@traced
def after(pointer: Pointer, elements: Lanes) -> Pointer:
    return pointer + elements


@traced
def load(pointer: Pointer, at: Lanes) -> Lanes:
    return (pointer + at).load(lanes.WIDTH)


@traced
def store(pointer: Pointer, at: Lanes, values: Lanes) -> None:
    (pointer + at).store(values)


@traced
def lowest_bit(flags: Lanes) -> Lanes:
    return flags.trailing_zeros()


@traced
def load_part(pointer: Pointer, count: Lanes) -> Lanes:
    """The next WIDTH elements. If only `count` exist, the first fills the other lanes."""

    def partial() -> Lanes:
        return pointer.load_where(lanes.lane_numbers() < count, lanes.broadcast(pointer.load(), lanes.WIDTH))

    return lanes.branch(count >= lanes.WIDTH, lambda: pointer.load(lanes.WIDTH), partial)


@traced
def store_part(pointer: Pointer, count: Lanes, values: Lanes) -> None:
    """Store the first `count` lanes, or all of them."""

    def whole() -> Lanes:
        pointer.store(values)
        return count

    def partial() -> Lanes:
        pointer.store_where(lanes.lane_numbers() < count, values)
        return count

    lanes.branch(count >= lanes.WIDTH, whole, partial)


@traced
def rows_in_lanes(first: Lanes, rows: Lanes, width: int = lanes.WIDTH) -> Lanes:
    """A row for each lane, from `first` on. The last row fills the spare lanes."""
    return lanes.minimum(first + lanes.lane_numbers(width=width), rows - 1)


@traced
def claim(counter: Pointer, amount: Lanes) -> Lanes:
    """Add to a counter that threads share, and return its value before."""
    return counter.fetch_add(amount)


@traced
def each_lane(number: Lanes) -> Lanes:
    return number + lanes.constant([0.0] * lanes.WIDTH, "f8")


@traced
def larger(left: Lanes, right: Lanes) -> Lanes:
    return lanes.maximum(left, right)


@traced
def largest(numbers: Lanes) -> Lanes:
    return numbers.reduce(lanes.maximum)


@traced
def smallest(numbers: Lanes) -> Lanes:
    return numbers.reduce(lanes.minimum)


@traced
def added(left: Lanes, right: Lanes) -> Lanes:
    return left + right


@traced
def summed(numbers: Lanes) -> Lanes:
    return numbers.reduce(Lanes.__add__)


@traced
def prefetch(pointer: Pointer) -> None:
    pointer.prefetch()


@traced
def multiplied(left: Lanes, right: Lanes) -> Lanes:
    return left * right


@traced
def as_floats(pointer: Pointer) -> Pointer:
    return pointer.view("f8")


@traced
def as_integers(pointer: Pointer) -> Pointer:
    return pointer.view("i8")


@traced
def above(numbers: Lanes, bound: Lanes) -> Lanes:
    """The lanes above a bound, as bits."""
    return (numbers > bound).bitmask()


@traced
def at_least(numbers: Lanes, bound: Lanes) -> Lanes:
    """The lanes at or above a bound, as bits."""
    return (numbers >= bound).bitmask()


@traced
def compensated(running: tuple[Lanes, Lanes], term: Lanes) -> tuple[Lanes, Lanes]:
    """One step of Kahan's sum, on the total and what rounding has lost from it."""
    total, term = running[0], term + running[1]
    return total + term, term - (total + term - total)
