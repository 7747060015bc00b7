"""Explicit vector code, written as NumPy-like expressions.

A `Lanes` stands for a vector (or scalar) in the function being compiled, and each operator emits one LLVM
instruction. LLVM maps any width onto the CPU at hand, so one source serves AVX-512, AVX2 and NEON, and nothing rests
on the auto-vectoriser. Float64 arithmetic is plain IEEE, never fused or reordered: every CPU gives the same bits.

Python control flow runs while compiling: `for` unrolls, and `if` specialises. Use `where` or `branch` at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core.registry import cpu_target
from numpy.typing import DTypeLike

WIDTH = 16

# How many vectors a long chain of arithmetic should take at once. AVX-512 holds one in a register or two, and needs a
# second to stay busy. Narrower CPUs already split one over many registers, and a second is 1.5x slower.
SIDE_BY_SIDE = 2 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 1

Operand: TypeAlias = "Lanes | float"

_builders: list[Any] = []  # Numba compiles under one global lock, so a plain stack is safe
_INDEX = ir.IntType(32)


@contextmanager
def emitting_to(builder: Any) -> Iterator[None]:
    _builders.append(builder)
    try:
        yield
    finally:
        _builders.pop()


def llvm_type(dtype: np.dtype[Any], width: int | None = None) -> Any:
    if dtype.kind == "f":
        element = ir.DoubleType() if dtype.itemsize == 8 else ir.FloatType()
    else:
        element = ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return element if width is None else ir.VectorType(element, width)


def _call(name: str, result: Any, *arguments: Any) -> Any:
    builder = _builders[-1]
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.module.declare_intrinsic(name, fnty=signature), arguments)


def _suffix(lanes: Lanes) -> str:
    """How the name of an LLVM intrinsic spells this type."""
    element = f"{'f' if lanes.dtype.kind == 'f' else 'i'}{8 * lanes.dtype.itemsize}"
    return f"v{lanes.width}{element}" if lanes.width else element


def _arithmetic(signed: str, unsigned: str = "", floating: str = "", *, swapped: bool = False) -> Callable[..., Lanes]:
    def operator(self: Lanes, other: Operand) -> Lanes:
        left, right = _matched(other, self) if swapped else _matched(self, other)
        name = {"f": floating, "u": unsigned}.get(self.dtype.kind) or signed
        return Lanes(getattr(_builders[-1], name)(left.value, right.value), self.dtype)

    return operator


def _comparison(symbol: str) -> Callable[..., Lanes]:
    def operator(self: Lanes, other: Operand) -> Lanes:
        left, right = _matched(self, other)
        name = {"f": "fcmp_ordered", "i": "icmp_signed"}.get(self.dtype.kind, "icmp_unsigned")
        return Lanes(getattr(_builders[-1], name)(symbol, left.value, right.value), np.bool_)

    return operator


class Lanes:
    """A vector, or with `width` None a scalar. Scalars broadcast; dtypes never convert by themselves."""

    def __init__(self, value: Any, dtype: DTypeLike) -> None:
        self.value = value
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.width: int | None = getattr(value.type, "count", None)

    __add__ = __radd__ = _arithmetic("add", floating="fadd")
    __mul__ = __rmul__ = _arithmetic("mul", floating="fmul")
    __sub__ = _arithmetic("sub", floating="fsub")
    __rsub__ = _arithmetic("sub", floating="fsub", swapped=True)
    __truediv__ = _arithmetic("fdiv")
    __and__ = _arithmetic("and_")
    __or__ = _arithmetic("or_")
    __xor__ = _arithmetic("xor")
    __lshift__ = _arithmetic("shl")
    __rshift__ = _arithmetic("ashr", unsigned="lshr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")

    def __neg__(self) -> Lanes:
        return Lanes(_builders[-1].fneg(self.value), self.dtype) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Lanes:
        return Lanes(_builders[-1].not_(self.value), self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("this value is not known while compiling; use where() or branch()")

    def __len__(self) -> int:
        return self.width or 1

    def __getitem__(self, lanes: int | slice) -> Lanes:
        if isinstance(lanes, slice):
            return shuffle(self, self, range(len(self))[lanes])
        return Lanes(_builders[-1].extract_element(self.value, _INDEX(lanes)), self.dtype)

    def view(self, dtype: DTypeLike) -> Lanes:
        """The same bits as another dtype. A vector's width adapts, as in NumPy."""
        new = np.dtype(dtype)
        width = self.width and self.width * self.dtype.itemsize // new.itemsize
        return Lanes(_builders[-1].bitcast(self.value, llvm_type(new, width)), new)

    def astype(self, dtype: DTypeLike) -> Lanes:
        old, new = self.dtype, np.dtype(dtype)
        grows = new.itemsize > old.itemsize or old.kind == "b"
        if old.kind == new.kind == "f":
            name = "fpext" if grows else "fptrunc"
        elif new.kind == "f":
            name = "sitofp" if old.kind == "i" else "uitofp"
        elif old.kind == "f":
            name = "fptosi"
        else:
            name = ("sext" if old.kind == "i" else "zext") if grows else "trunc"
        return Lanes(getattr(_builders[-1], name)(self.value, llvm_type(new, self.width)), new)

    def reduce(self, combine: Callable[[Lanes, Lanes], Lanes], width: int = 1) -> Lanes:
        """Fold halves together until `width` lanes are left; one lane comes back as a scalar."""
        if len(self) == width:
            return self[0] if width == 1 else self
        half = len(self) // 2
        return combine(self[:half], self[half:]).reduce(combine, width)

    def bitmask(self) -> Lanes:
        """Boolean lanes as the low bits of an int64."""
        builder = _builders[-1]
        packed = builder.bitcast(self.value, ir.IntType(len(self)))
        return Lanes(builder.zext(packed, ir.IntType(64)), np.int64)

    def any(self) -> Lanes:
        return ~self.bitmask().equals(0)

    def trailing_zeros(self) -> Lanes:
        return Lanes(_call("llvm.cttz.i64", self.value.type, self.value, ir.IntType(1)(0)), self.dtype)

    def multiply_high(self, other: Lanes) -> Lanes:
        """The upper half of the 128-bit product of two uint64 scalars."""
        builder, wide = _builders[-1], ir.IntType(128)
        product = builder.mul(builder.zext(self.value, wide), builder.zext(other.value, wide))
        return Lanes(builder.trunc(builder.lshr(product, wide(64)), self.value.type), self.dtype)


class Pointer:
    """The address of an element. Nothing is bounds-checked."""

    def __init__(self, value: Any, dtype: DTypeLike) -> None:
        self.value, self.dtype = value, np.dtype(dtype)

    def __add__(self, elements: Lanes | int) -> Pointer:
        offset = elements if isinstance(elements, Lanes) else constant(elements, np.int64)
        return Pointer(_builders[-1].gep(self.value, [offset.value]), self.dtype)

    def _as(self, target: Any) -> Any:
        return _builders[-1].bitcast(self.value, target.as_pointer())

    def view(self, dtype: DTypeLike) -> Pointer:
        return Pointer(self._as(llvm_type(np.dtype(dtype))), dtype)

    def load(self, width: int | None = None) -> Lanes:
        return Lanes(_builders[-1].load(self._as(llvm_type(self.dtype, width)), align=1), self.dtype)

    def store(self, lanes: Lanes) -> None:
        assert lanes.dtype == self.dtype, f"storing {lanes.dtype} in {self.dtype}"
        _builders[-1].store(lanes.value, self._as(lanes.value.type), align=1)

    def load_where(self, present: Lanes, otherwise: Lanes) -> Lanes:
        """Memory behind the other lanes is not touched, here or in `store_where`."""
        vector = otherwise.value
        arguments = self._as(vector.type), _INDEX(1), present.value, vector
        return Lanes(_call(f"llvm.masked.load.{_suffix(otherwise)}.p0", vector.type, *arguments), self.dtype)

    def store_where(self, present: Lanes, lanes: Lanes) -> None:
        arguments = lanes.value, self._as(lanes.value.type), _INDEX(1), present.value
        _call(f"llvm.masked.store.{_suffix(lanes)}.p0", ir.VoidType(), *arguments)

    def gather(self, offsets: Pointer, width: int = WIDTH) -> Lanes:
        """The elements at the next `width` offsets. Scalar loads: hardware gathers are no faster."""
        return stack([(self + (offsets + lane).load()).load() for lane in range(width)])

    def unless(self, condition: Lanes, other: Pointer) -> Pointer:
        return Pointer(_builders[-1].select(condition.value, other.value, self.value), self.dtype)

    def fetch_add(self, amount: Lanes) -> Lanes:
        return Lanes(_builders[-1].atomic_rmw("add", self.value, amount.value, "monotonic"), self.dtype)

    def prefetch(self) -> None:
        """Start loading this cache line. Any address is allowed."""
        _call("llvm.prefetch.p0", ir.VoidType(), self._as(ir.IntType(8)), _INDEX(0), _INDEX(3), _INDEX(1))


def constant(numbers: float | Sequence[float], dtype: DTypeLike) -> Lanes:
    dtype = np.dtype(dtype)
    convert = float if dtype.kind == "f" else int
    if isinstance(numbers, Sequence):
        return Lanes(llvm_type(dtype, len(numbers))([convert(number) for number in numbers]), dtype)
    return Lanes(llvm_type(dtype)(convert(numbers)), dtype)


def lane_numbers(dtype: DTypeLike = np.int64, width: int = WIDTH) -> Lanes:
    return constant(range(width), dtype)


def shuffle(first: Lanes, second: Lanes, order: Iterable[int]) -> Lanes:
    """Pick lanes from `first` followed by `second`."""
    picks = constant(list(order), np.int32)
    return Lanes(_builders[-1].shuffle_vector(first.value, second.value, picks.value), first.dtype)


def stack(scalars: Sequence[Lanes]) -> Lanes:
    vector = llvm_type(scalars[0].dtype, len(scalars))(None)
    for lane, scalar in enumerate(scalars):
        vector = _builders[-1].insert_element(vector, scalar.value, _INDEX(lane))
    return Lanes(vector, scalars[0].dtype)


def broadcast(lanes: Lanes, width: int | None) -> Lanes:
    if lanes.width == width or width is None:
        return lanes
    assert lanes.width is None, f"widths {lanes.width} and {width} differ"
    single = stack([lanes])
    zeros = ir.VectorType(_INDEX, width)(None)
    return Lanes(_builders[-1].shuffle_vector(single.value, single.value, zeros), lanes.dtype)


def _matched(left: Operand, right: Operand, width: int | None = None) -> tuple[Lanes, Lanes]:
    dtype = next(side.dtype for side in (left, right) if isinstance(side, Lanes))
    first, second = (side if isinstance(side, Lanes) else constant(side, dtype) for side in (left, right))
    assert first.dtype == second.dtype, f"dtypes {first.dtype} and {second.dtype} differ"
    width = width or first.width or second.width
    return broadcast(first, width), broadcast(second, width)


def where(condition: Lanes, chosen: Operand, otherwise: Operand) -> Lanes:
    first, second = _matched(chosen, otherwise, condition.width)
    return Lanes(_builders[-1].select(condition.value, first.value, second.value), first.dtype)


def maximum(left: Lanes, right: Operand) -> Lanes:
    first, second = _matched(left, right)
    return where(first > second, first, second)


def minimum(left: Lanes, right: Operand) -> Lanes:
    first, second = _matched(left, right)
    return where(first < second, first, second)


def multiply_add(left: Lanes, right: Operand, addend: Operand) -> Lanes:
    """`left * right + addend`. In float32, which only screens use, it is fused where the CPU can."""
    if left.dtype != np.float32:
        return left * right + addend
    values = [_matched(left, operand)[1].value for operand in (left, right, addend)]
    return Lanes(_call(f"llvm.fmuladd.{_suffix(left)}", left.value.type, *values), left.dtype)


def either_is_nan(left: Lanes, right: Lanes) -> Lanes:
    return Lanes(_builders[-1].fcmp_unordered("uno", left.value, right.value), np.bool_)


def reduce_each(vectors: Sequence[Lanes], combine: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
    """Reduce vector `i` into lane `i`, for as many vectors as lanes. Pairs share each shuffle."""
    width = span = len(vectors)
    while len(vectors) > 1:
        span //= 2
        fronts = [lane for lane in range(2 * width) if not lane & span]
        backs = [lane + span for lane in fronts]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [combine(shuffle(a, b, fronts), shuffle(a, b, backs)) for a, b in pairs]
    return vectors[0]


def branch(condition: Lanes, then: Callable[[], Lanes], otherwise: Callable[[], Lanes]) -> Lanes:
    """Like `where` on a scalar condition, but only the chosen side runs."""
    builder, arms = _builders[-1], []
    with builder.if_else(condition.value) as scopes:
        for scope, compute in zip(scopes, (then, otherwise), strict=True):
            with scope:
                arms.append((compute(), builder.block))
    result = builder.phi(arms[0][0].value.type)
    for lanes, block in arms:
        result.add_incoming(lanes.value, block)
    return Lanes(result, arms[0][0].dtype)


def scratch(dtype: DTypeLike, size: int) -> Pointer:
    """Uninitialised stack space that lasts until the calling kernel returns."""
    builder = _builders[-1]
    with builder.goto_entry_block():
        space = builder.alloca(ir.ArrayType(llvm_type(np.dtype(dtype)), size))
        space.align = 64
    return Pointer(space, dtype).view(dtype)
