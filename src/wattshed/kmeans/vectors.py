"""Writes LLVM vector instructions, as wide as those of the processor that numba compiles for.

The kernels of `tiles.py` are built from this, and numba's cache watches that file alone: touch it after an edit here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

INT32 = ir.IntType(32)
_PROBE = """
define void @probe(ptr %p) {
  %a = load <16 x float>, ptr %p
  %b = fmul <16 x float> %a, %a
  store <16 x float> %b, ptr %p
  ret void
}"""


@dataclass(frozen=True)
class TileShape:
    """The largest tile whose sums fit the vector registers: vectors of points by groups of four centres."""

    vector_bytes: int
    point_vectors: int
    center_groups: int


@cache
def tile_shape() -> TileShape:
    """Asks LLVM which registers it would use, as a processor's name may imply features that are not listed."""
    triple, name, features = cpu_target.target_context.codegen().magic_tuple()
    if triple.startswith(("aarch64", "arm64")):
        return TileShape(16, 3, 2)
    machine = binding.Target.from_triple(triple).create_target_machine(cpu=name, features=features)
    assembly = machine.emit_assembly(binding.parse_assembly(_PROBE))
    if "zmm" in assembly:
        return TileShape(64, 2, 3)
    return TileShape(32 if "ymm" in assembly else 16, 3, 1)


def lane_count(array_type: Any) -> int:
    return int(8 * tile_shape().vector_bytes // array_type.dtype.bitwidth)


class Vectors:
    """The instruction writer of one intrinsic. Its first argument sets the lanes; arrays arrive as pointers."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder = builder
        self.lanes = lane_count(signature.args[0])
        self.type = ir.VectorType(context.get_value_type(signature.args[0].dtype), self.lanes)
        self.zeros = ir.Constant(self.type, None)
        self.arguments = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

    def at(self, pointer: Any, *offsets: Any) -> Any:
        for offset in offsets:
            pointer = self.builder.gep(pointer, [cgutils.intp_t(offset) if isinstance(offset, int) else offset])
        return pointer

    def times(self, index: Any, factor: int) -> Any:
        return self.builder.mul(index, index.type(factor))

    def load(self, pointer: Any, mask: Any = None) -> Any:
        """Lanes outside the mask are not read, and come back as zero."""
        pointer = self.builder.bitcast(pointer, ir.VectorType(pointer.type.pointee, self.lanes).as_pointer())
        if mask is None:
            return self.builder.load(pointer, align=1)
        return self._call("masked.load.{}.p0", self.type, pointer, INT32(1), mask, self.zeros)

    def store(self, value: Any, pointer: Any, mask: Any = None) -> None:
        pointer = self.builder.bitcast(pointer, value.type.as_pointer())
        if mask is None:
            self.builder.store(value, pointer, align=1)
        else:
            self._call("masked.store.{}.p0", ir.VoidType(), value, pointer, INT32(1), mask)

    def along(self, length: Any, visit: Callable[[Any, Any], None]) -> None:
        """A loop that visits `length` values a vector at a time, by offset and mask. Only the last needs a mask."""
        builder = self.builder
        whole, rest = builder.udiv(length, length.type(self.lanes)), builder.urem(length, length.type(self.lanes))
        with cgutils.for_range(builder, whole) as loop:
            visit(self.times(loop.index, self.lanes), None)
        with builder.if_then(builder.icmp_unsigned("!=", rest, rest.type(0))):
            lanes = self._integers(list(range(self.lanes)))
            mask = builder.icmp_signed("<", lanes, self.spread(builder.trunc(rest, INT32)))
            visit(self.times(whole, self.lanes), mask)

    def spread(self, scalar: Any) -> Any:
        blank = ir.Constant(ir.VectorType(scalar.type, self.lanes), ir.Undefined)
        first = self.builder.insert_element(blank, scalar, INT32(0))
        return self.builder.shuffle_vector(first, blank, self._integers([0] * self.lanes))

    def multiply_add(self, left: Any, right: Any, total: Any) -> Any:
        return self._call("fmuladd.{}", self.type, left, right, total)

    def sum_lanes(self, vector: Any) -> Any:
        span = self.lanes
        while span := span // 2:
            partners = self._integers([lane ^ span for lane in range(self.lanes)])
            vector = self.builder.fadd(vector, self.builder.shuffle_vector(vector, vector, partners))
        return self.builder.extract_element(vector, INT32(0))

    def transpose(self, rows: list[Any]) -> list[Any]:
        """Swaps the off-diagonal halves of the square, then of its quarters, and so on."""
        rows, span = list(rows), self.lanes
        while span := span // 2:
            low = [self.lanes + lane - span if lane & span else lane for lane in range(self.lanes)]
            picks = self._integers(low), self._integers([pick + span for pick in low])
            for row in range(self.lanes):
                if not row & span:
                    pair = rows[row], rows[row + span]
                    rows[row], rows[row + span] = (self.builder.shuffle_vector(*pair, pick) for pick in picks)
        return rows

    def prefetch(self, pointer: Any) -> None:
        """Harmless at any address, even past the end of an array."""
        for_reading, into_level_two, as_data = INT32(0), INT32(2), INT32(1)
        pointer = self.builder.bitcast(pointer, cgutils.voidptr_t)
        self._call("prefetch.p0", ir.VoidType(), pointer, for_reading, into_level_two, as_data)

    def _integers(self, values: list[int]) -> Any:
        return ir.Constant(ir.VectorType(INT32, self.lanes), values)

    def _call(self, name: str, result: Any, *operands: Any) -> Any:
        name = "llvm." + name.format(f"v{self.lanes}{self.type.element.intrinsic_name}")
        kind = ir.FunctionType(result, [operand.type for operand in operands])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), operands)
