"""The passes that a kernel or a helper goes through."""

import gc
from collections.abc import Callable
from typing import Any

from numba.core import compiler, ir_utils, ssa, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager, register_pass
from numba.core.inline_closurecall import inline_closure_call

from learners.compiler.library import HelperLibrary, ScalarLibrary, StageLibrary
from learners.compiler.lowering import DirectLower
from learners.compiler.operators import Remembering

_FOR_ALLOCATION = (
    untyped_passes.IRProcessing,
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    typed_passes.NopythonRewrites,
    typed_passes.IRLegalization,
)
"""They serve `with`, comprehensions, array expressions and reference counts."""


class Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    """numba's own, less some passes and with cheaper forms of two."""

    library: type = StageLibrary
    """For code that allocates nothing."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        """The collector would walk all of numba again and again."""
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()

    def define_pipelines(self) -> list[Any]:
        state = self.state
        state.typingctx = Remembering(state.typingctx)
        left_out = [typed_passes.AnnotateTypes, untyped_passes.InlineInlinables]
        cheaper = {typed_passes.NativeLowering: _Lowering}
        if not state.flags.nrt:
            left_out += _FOR_ALLOCATION
            cheaper |= {
                untyped_passes.ReconstructSSA: _IntoSsa,
                typed_passes.PreLowerStripPhis: _OutOfSsa,
            }
            state.library = self.library(state.targetctx.codegen(), state.func_id.func_qualname)
            state.library.enable_object_caching()
        passes = PassManager("nopython")
        for each, purpose in compiler.DefaultPassBuilder.define_nopython_pipeline(state).passes:
            if each not in left_out:
                passes.add_pass(cheaper.get(each, each), purpose)
            if each is untyped_passes.FixupArgs:
                passes.add_pass(_Inlining)
        passes.finalize()
        return [passes]


class ScalarPipeline(Pipeline):
    """For a kernel whose loops are not to be unrolled or vectorised."""

    library = ScalarLibrary


class HelperPipeline(Pipeline):
    """For a function that only kernels call, which needs no machine code of its own."""

    library = HelperLibrary

    def define_pipelines(self) -> list[Any]:
        self.state.flags.no_compile = self.state.flags.no_cpython_wrapper = True
        return super().define_pipelines()


@register_pass(mutates_CFG=True, analysis_only=False)
class _Inlining(untyped_passes.InlineInlinables):  # type: ignore[misc]
    """Before all other passes, which numba runs on each copy and then on the whole."""

    _name = "boltzflow_inlining"

    def _do_work(self, state: Any, waiting: Any, block: Any, at: int, call: Any, _: Any) -> Any:
        return super()._do_work(state, waiting, block, at, call, self)

    def inline_function(self, caller: Any, block: Any, at: int, callee: Any) -> Any:
        added: list[Any] = []
        inline_closure_call(caller, {}, block, at, callee, work_list=added, replace_freevars=False)
        return None, None, None, added


@register_pass(mutates_CFG=True, analysis_only=False)
class _IntoSsa(untyped_passes.ReconstructSSA):  # type: ignore[misc]
    """Without the variables' lifetimes, which only reference counts need."""

    _name = "boltzflow_into_ssa"

    def run_pass(self, state: Any) -> bool:
        return _go_on_with(state, ssa.reconstruct_ssa(state.func_ir))


@register_pass(mutates_CFG=True, analysis_only=False)
class _OutOfSsa(typed_passes.PreLowerStripPhis):  # type: ignore[misc]
    """Likewise."""

    _name = "boltzflow_out_of_ssa"

    def run_pass(self, state: Any) -> bool:
        return _go_on_with(state, self._strip_phi_nodes(state.func_ir))


def _go_on_with(state: Any, function: Any) -> bool:
    state.func_ir, function._definitions = function, ir_utils.build_definitions(function.blocks)
    return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "boltzflow_lowering"
    lowering_class = DirectLower

    def run_pass(self, state: Any) -> bool:
        # In the order of the flow, so that most variables are lowered before their uses.
        state.func_ir.blocks = ir_utils.rename_labels(state.func_ir.blocks)
        return bool(super().run_pass(state))
