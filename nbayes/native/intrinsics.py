"""Machine instructions that Numba doesn't offer, written in LLVM IR so that they compile for any CPU."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as numba_intrinsic

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = numba_intrinsic

BYTE = ir.IntType(8)
INT32 = ir.IntType(32)
WORD = ir.IntType(64)
INT128 = ir.IntType(128)
LANES = 64  # bytes in a vector
VECTOR = ir.VectorType(BYTE, LANES)
FLOAT_LANES = LANES // 4


def _get_pointer(
    context: Any, builder: Any, array_type: Any, operands: Any, item_type: Any, width: int
) -> Any:
    """Return a pointer to `width` elements at (array, index) `operands`. Honours NUMBA_BOUNDSCHECK."""
    array = context.make_array(array_type)(context, builder, operands[0])
    index = operands[1]
    if context.enable_boundscheck:
        for end in (index, builder.add(index, WORD(width - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.bitcast(builder.gep(array.data, [index]), item_type.as_pointer())


def _broadcast(builder: Any, value: Any, vector_type: Any) -> Any:
    first = builder.insert_element(vector_type(None), value, INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, vector_type.count)(None))


def _match_range(builder: Any, vector: Any, first: str, last: str) -> Any:
    distance = builder.sub(vector, VECTOR([ord(first)] * LANES))
    return builder.icmp_unsigned("<=", distance, VECTOR([ord(last) - ord(first)] * LANES))


@intrinsic
def load_word(_: Any, data: Any, index: Any) -> Any:
    """Return `data[index:index + 8]` as a 64-bit word. `index` needs no alignment."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        return builder.load(_get_pointer(context, builder, data, operands, WORD, 8), align=1)

    return types.uint64(data, types.int64), generate


@intrinsic
def store_word(_: Any, data: Any, index: Any, word: Any) -> Any:
    """Write a 64-bit word to `data[index:index + 8]`. `index` needs no alignment."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> None:
        builder.store(operands[2], _get_pointer(context, builder, data, operands[:2], WORD, 8), align=1)

    return types.void(data, types.int64, types.uint64), generate


@intrinsic
def match_bytes(_: Any, data: Any, index: Any, byte: Any) -> Any:
    """Return a bit mask of the bytes in `data[index:index + 64]` that equal `byte`."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        vector = builder.load(_get_pointer(context, builder, data, operands[:2], VECTOR, LANES), align=1)
        return builder.bitcast(
            builder.icmp_unsigned("==", vector, _broadcast(builder, operands[2], VECTOR)), WORD
        )

    return types.uint64(data, types.int64, types.uint8), generate


@intrinsic
def match_digits(_: Any, data: Any, index: Any) -> Any:
    """Return a bit mask of the ASCII digits in `data[index:index + 64]`."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        vector = builder.load(_get_pointer(context, builder, data, operands, VECTOR, LANES), align=1)
        return builder.bitcast(_match_range(builder, vector, "0", "9"), WORD)

    return types.uint64(data, types.int64), generate


@intrinsic
def match_words(_: Any, words: Any, index: Any, word: Any) -> Any:
    """Return a bit mask of the elements of `words[index:index + 4]` that equal `word`."""
    vector_type = ir.VectorType(WORD, 4)

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        vector = builder.load(_get_pointer(context, builder, words, operands[:2], vector_type, 4), align=8)
        equal = builder.icmp_unsigned("==", vector, _broadcast(builder, operands[2], vector_type))
        return builder.zext(builder.bitcast(equal, ir.IntType(4)), WORD)

    return types.uint64(words, types.int64, types.uint64), generate


@intrinsic
def fold_ascii(_: Any, source: Any, start: Any, target: Any, offset: Any, symbol_bit: Any) -> Any:
    """Copy 64 bytes to `target[offset:]`, in lowercase, with a space for all but letters, digits and `_`.

    Return a bit mask of the bytes that need the slow path: non-ASCII and, if `symbol_bit` is 0x80, `!$%?`.
    """

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        vector = builder.load(_get_pointer(context, builder, source, operands[:2], VECTOR, LANES), align=1)
        lowered = builder.or_(vector, VECTOR([0x20] * LANES))
        is_unchanged = builder.or_(
            _match_range(builder, vector, "0", "9"), _match_range(builder, vector, "_", "_")
        )
        non_letters = builder.select(is_unchanged, vector, VECTOR([ord(" ")] * LANES))
        folded = builder.select(_match_range(builder, lowered, "a", "z"), lowered, non_letters)
        builder.store(folded, _get_pointer(context, builder, target, operands[2:4], VECTOR, LANES), align=1)
        is_symbol = builder.or_(
            _match_range(builder, vector, "!", "!"), _match_range(builder, vector, "?", "?")
        )
        is_symbol = builder.or_(is_symbol, _match_range(builder, vector, "$", "%"))
        flagged = builder.select(is_symbol, _broadcast(builder, operands[4], VECTOR), vector)
        return builder.bitcast(builder.icmp_signed("<", flagged, VECTOR(None)), WORD)

    return types.uint64(source, types.int64, target, types.int64, types.uint8), generate


@intrinsic
def add_scaled_vector4(_: Any, sums: Any, offset: Any, values: Any, start: Any, factor: Any) -> Any:
    """Compute `sums[offset:offset + 4] += factor * values[start:start + 4]`, from float32 into float64."""
    singles = ir.VectorType(ir.FloatType(), 4)
    doubles = ir.VectorType(ir.DoubleType(), 4)

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> None:
        target = _get_pointer(context, builder, sums, operands[:2], doubles, 4)
        source = builder.load(_get_pointer(context, builder, values, operands[2:4], singles, 4), align=4)
        product = builder.fmul(builder.fpext(source, doubles), _broadcast(builder, operands[4], doubles))
        builder.store(builder.fadd(builder.load(target, align=8), product), target, align=8)

    return types.void(sums, types.int64, values, types.int64, types.float64), generate


@intrinsic
def add_scaled_floats(_: Any, sums: Any, offset: Any, values: Any, start: Any, factor: Any) -> Any:
    """Compute `sums[offset:offset + 16] += factor * values[start:start + 16]`, all in float32."""
    floats = ir.VectorType(ir.FloatType(), FLOAT_LANES)

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> None:
        target = _get_pointer(context, builder, sums, operands[:2], floats, FLOAT_LANES)
        source = builder.load(
            _get_pointer(context, builder, values, operands[2:4], floats, FLOAT_LANES), align=4
        )
        product = builder.fmul(source, _broadcast(builder, operands[4], floats))
        builder.store(builder.fadd(builder.load(target, align=4), product), target, align=4)

    return types.void(sums, types.int64, values, types.int64, types.float32), generate


@intrinsic
def count_trailing_zeros(_: Any, word: Any) -> Any:
    """Return the index of the lowest set bit, or 64 if `word` is zero."""

    def generate(_context: Any, builder: Any, _: Any, operands: Any) -> Any:
        return builder.cttz(operands[0], ir.IntType(1)(0))

    return types.int64(types.uint64), generate


@intrinsic
def count_set_bits(_: Any, word: Any) -> Any:
    """Return the population count (popcount) of `word`."""

    def generate(_context: Any, builder: Any, _: Any, operands: Any) -> Any:
        return builder.ctpop(operands[0])

    return types.uint64(types.uint64), generate


@intrinsic
def multiply_and_fold(_: Any, left: Any, right: Any) -> Any:
    """Return the XOR of the two halves of the 128-bit product: the mixing step of the hash function."""

    def generate(_context: Any, builder: Any, _: Any, operands: Any) -> Any:
        product = builder.mul(*(builder.zext(value, INT128) for value in operands))
        return builder.trunc(builder.xor(product, builder.lshr(product, INT128(64))), WORD)

    return types.uint64(types.uint64, types.uint64), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the CPU cache. `index` may be out of bounds."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> None:
        data = context.make_array(array)(context, builder, operands[0]).data
        address = builder.bitcast(builder.gep(data, [operands[1]]), BYTE.as_pointer())
        signature = ir.FunctionType(ir.VoidType(), [address.type, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [address, INT32(0), INT32(3), INT32(1)])

    return types.void(array, types.int64), generate
