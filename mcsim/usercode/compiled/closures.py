"""A compiled function may return a function that it defines, such as an estimate of x, which Numba alone refuses.

Its `return` is rewritten to give a `CompiledClosure`. The inner function is compiled apart, with the variables that it
captures as further arguments.
"""

import dis
from collections import Counter
from collections.abc import Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from numba.core import compiler, compiler_machinery, errors, ir, ir_utils, untyped_passes

from mcsim.usercode.compiled.refusals import ONLY_ONE

_IN_TYPE_HINTS = {"getattr", "getitem", "static_getitem", "binop", "build_tuple", "make_function"}
_STANDALONE = """
def enclosing({constants}):
    def standalone(_points, {captured}):
        return (lambda _points: ({constants} {captured}))(_points)
    return standalone
"""


class CompiledClosure(NamedTuple):
    """A closure is an inner function's `position` among its outer one's, and the values that it `captured`."""

    position: Any
    captured: Any


def standalone(function: FunctionType, position: int) -> FunctionType:
    """Return an inner function as one of its argument and of what its `CompiledClosure` has captured."""
    inner = _inner_functions(function.__code__)[position]
    captured = _captured(function.__code__, inner)
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    constants = [name for name in inner.co_freevars if name not in captured]
    names: dict[str, Any] = {}
    exec(compile(_STANDALONE.format(constants=_listed(constants), captured=_listed(captured)), __file__, "exec"), names)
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
        program, returned = state.func_ir, list[CodeType]()
        for block in program.blocks.values():
            if isinstance(block.terminator, ir.Return):
                cast = block.body[-2].value
                made = ir_utils.guard(ir_utils.get_definition, program, cast.value)
                if _makes_function(made):
                    _refuse_unfit(made, returned)
                    cast.value = _closure_in(block, state.func_id.code, made)
                    returned.append(made.code)
        _drop_type_hints(program)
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


def _refuse_unfit(made: Any, earlier: list[CodeType]) -> None:
    """Refuse a returned function that could not be compiled apart, or only long after the run has begun."""
    code = made.code
    assigned = {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_DEREF"}
    if code.co_argcount != 1 or made.defaults or code.co_kwonlyargcount:
        raise errors.UnsupportedError("It returns a function, which must have one parameter and no default", made.loc)
    if assigned.intersection(code.co_freevars):
        raise errors.UnsupportedError("It returns a function, which cannot assign to a `nonlocal` variable", made.loc)
    if any(other != code for other in earlier):
        raise errors.UnsupportedError(f"It returns a function, {ONLY_ONE}", made.loc)


def _drop_type_hints(program: Any) -> None:
    """Remove the unused values that an inner function's type hints leave, of which Numba could not tell the types."""
    while True:
        statements = [statement for block in program.blocks.values() for statement in block.body]
        mentions = Counter(variable.name for statement in statements for variable in statement.list_vars())
        unused = {
            id(statement)
            for statement in statements
            if isinstance(statement, ir.Assign) and statement.target.is_temp and mentions[statement.target.name] == 1
            if isinstance(statement.value, ir.Global) or getattr(statement.value, "op", "") in _IN_TYPE_HINTS
        }
        if not unused:
            return
        for block in program.blocks.values():
            block.body = [statement for statement in block.body if id(statement) not in unused]


def _closure_in(block: Any, outer: CodeType, made: Any) -> Any:
    """Build the closure of the function that was `made`, just before the block returns. Return its variable."""
    where = block.terminator.loc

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
