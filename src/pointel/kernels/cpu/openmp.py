"""Start a kernel on torch's OpenMP team from within machine code.

`parallel_for` has each member take the GIL, and one that must wait for it falls asleep. That
costs as much as a small layer's whole product, so the kernels that a network calls dozens of
times come this way:

    _each = launcher(_work)            # _work(shard, start, stop, *arguments)

    @kernel
    def work(plan, arguments):
        _each(plan, arguments)

    threads.on_team(work, count, *arguments)
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from pointel.kernels.cpu.simd import intrinsic

# The address of GOMP_parallel or 0 for this thread alone, the team's size, where the shards to do
# start and stop, how many shards there are in all, and how many items.
Plan = tuple[int, int, int, int, int, int]

_MEMBER = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
_START = ir.FunctionType(
    ir.VoidType(), [_MEMBER.as_pointer(), cgutils.voidptr_t, cgutils.int32_t, cgutils.int32_t]
)


def launcher(work: Any) -> Any:
    @intrinsic
    def launch(typing: Any, plan: Any, arguments: Any) -> Any:
        called = types.Dispatcher(work).get_call_type(typing, (*[types.intp] * 3, *arguments), {})

        def build(context: Any, builder: Any, _: Any, values: Any) -> None:
            compiled = work.get_compile_result(called)
            context.add_linking_libs([compiled.library])
            start, size, first, *rest = cgutils.unpack_tuple(builder, values[0])
            shared = [first, first.type(0), *rest, values[1]]
            frame = cgutils.alloca_once_value(
                builder, cgutils.make_anonymous_struct(builder, shared)
            )
            member = _member(context, builder.module, frame.type, compiled.fndesc, called)
            given = builder.bitcast(frame, cgutils.voidptr_t)
            with builder.if_else(cgutils.is_null(builder, start)) as (alone, together):
                with alone:
                    builder.call(member, [given])
                with together:
                    size, flags = builder.trunc(size, cgutils.int32_t), cgutils.int32_t(0)
                    start = builder.inttoptr(start, _START.as_pointer())
                    builder.call(start, [member, given, size, flags])
            failures = builder.load(cgutils.gep_inbounds(builder, frame, 0, 1))
            with builder.if_then(cgutils.is_not_null(builder, failures), likely=False):
                # All that these kernels can fail at is finding their scratch space.
                context.call_conv.return_user_exc(builder, MemoryError, ("out of memory",))

        return types.none(plan, arguments), build

    return launch


def _member(context: Any, module: Any, frame_type: Any, described: Any, called: Any) -> Any:
    """A function that takes shards from a frame until none is left."""
    member = ir.Function(module, _MEMBER, module.get_unique_name("member"))
    member.linkage = "internal"
    entry, take, do, done = (member.append_basic_block() for _ in range(4))
    builder = ir.IRBuilder(entry)
    frame = builder.bitcast(member.args[0], frame_type)
    waiting, failures, *fixed = (cgutils.gep_inbounds(builder, frame, 0, at) for at in range(6))
    stop, shards, count, arguments = map(builder.load, fixed)
    builder.branch(take)

    builder.position_at_end(take)
    shard = builder.atomic_rmw("add", waiting, stop.type(1), "monotonic")
    builder.cbranch(builder.icmp_signed("<", shard, stop), do, done)

    builder.position_at_end(do)
    ends = shard, builder.add(shard, stop.type(1))
    items = [builder.sdiv(builder.mul(count, end), shards) for end in ends]
    given = [shard, *items, *cgutils.unpack_tuple(builder, arguments)]
    status, _ = context.call_internal_no_propagate(builder, described, called, given)
    builder.atomic_rmw("add", failures, builder.zext(status.is_error, stop.type), "monotonic")
    builder.branch(take)

    builder.position_at_end(done)
    builder.ret_void()
    return member
