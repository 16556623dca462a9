"""A compiled function may return a function that it defines, such as an estimate of x, which Numba alone refuses.

Its `return` is rewritten to give a `CompiledClosure`. The inner function is compiled apart, with the variables that it
captures as further arguments.
"""

from collections.abc import Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from numba.core import compiler, compiler_machinery, errors, ir, ir_utils, untyped_passes

_OPENED = """
def enclosing({constants}):
    def opened(_points, {captured}):
        return (lambda _points: ({constants} {captured}))(_points)
    return opened
"""


class CompiledClosure(NamedTuple):
    """A closure is an inner function's `position` among its outer one's, and the values that it `captured`."""

    position: Any
    captured: Any


def opened(function: FunctionType, position: int) -> FunctionType:
    """Return an inner function as one of its argument and of what its `CompiledClosure` has captured."""
    inner = _inner_functions(function.__code__)[position]
    captured = _captured(function.__code__, inner)
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    constants = [name for name in inner.co_freevars if name not in captured]
    names: dict[str, Any] = {}
    exec(compile(_OPENED.format(constants=_listed(constants), captured=_listed(captured)), __file__, "exec"), names)
    template = names["enclosing"](*(cells[name].cell_contents for name in constants))
    # The lambda uses the same variables as the inner function, so that can take its place.
    consts = tuple(inner if isinstance(each, CodeType) else each for each in template.__code__.co_consts)
    return FunctionType(template.__code__.replace(co_consts=consts), function.__globals__, closure=template.__closure__)


def _inner_functions(outer: CodeType) -> list[CodeType]:
    """Return the code of the inner functions. A docstring or a type hint must move none: it changes no definition."""
    return [each for each in outer.co_consts if isinstance(each, CodeType) and each.co_name != "__annotate__"]


def _captured(outer: CodeType, inner: CodeType) -> list[str]:
    return [name for name in inner.co_freevars if name in outer.co_cellvars]


def _listed(names: Sequence[str]) -> str:
    return "".join(f"{name}, " for name in names)


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _ReturnClosures(compiler_machinery.FunctionPass):  # type: ignore[misc]
    """This pass of Numba's compiler has a function return a `CompiledClosure` wherever it returns an inner function."""

    _name = "mcsim_return_closures"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        program, returned = state.func_ir, []
        for block in program.blocks.values():
            if isinstance(block.terminator, ir.Return):
                cast = block.body[-2].value
                made = ir_utils.guard(ir_utils.get_definition, program, cast.value)
                if _makes_function(made):
                    cast.value = _closure_in(block, state.func_id.code, made)
                    returned.append(made.code)
        program._definitions = ir_utils.build_definitions(program.blocks)
        state.metadata["returned"] = returned
        return bool(returned)


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _DropReturned(compiler_machinery.FunctionPass):  # type: ignore[misc]
    """This pass removes the returned functions, once Numba has inlined the calls that the outer one makes of them."""

    _name = "mcsim_drop_returned"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for assignment in block.find_insts(ir.Assign):
                if _makes_function(assignment.value) and assignment.value.code in state.metadata["returned"]:
                    assignment.value = ir.Const(None, assignment.loc)
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return bool(state.metadata["returned"])


def _makes_function(value: Any) -> bool:
    return isinstance(value, ir.Expr) and value.op == "make_function"


def _closure_in(block: Any, outer: CodeType, made: Any) -> Any:
    """Build the closure of the function that was `made`, just before the block returns. Return its variable."""
    where = block.terminator.loc
    if made.code.co_argcount != 1 or made.defaults or made.code.co_kwonlyargcount:
        raise errors.UnsupportedError("It returns a function, which must have one parameter and no default", loc=where)

    def assigned(value: Any) -> Any:
        variable = block.scope.redefine("$closure", where)
        block.body.insert(-2, ir.Assign(value, variable, where))
        return variable

    position = assigned(ir.Const(_inner_functions(outer).index(made.code), where))
    captured = assigned(
        ir.Expr.build_tuple([block.scope.get_exact(name) for name in _captured(outer, made.code)], where)
    )
    return assigned(
        ir.Expr.call(assigned(ir.Global("CompiledClosure", CompiledClosure, where)), [position, captured], (), where)
    )


class ClosureCompiler(compiler.CompilerBase):  # type: ignore[misc]
    """This is Numba's compiler, with the passes that let a function return an inner one."""

    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.add_pass_after(_ReturnClosures, untyped_passes.IRProcessing)
        pipeline.add_pass_after(_DropReturned, untyped_passes.InlineClosureLikes)
        pipeline.finalize()
        return [pipeline]
