"""What LLVM is given, and how often.

numba optimises each function three times and makes machine code of it, and then does it all again
inside each caller. Here a helper stays as it was written until a kernel links it.
"""

from typing import Any

from llvmlite import binding as llvm
from numba.core import codegen, config


class _Unoptimised(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class HelperLibrary(_Unoptimised):
    """The code of a function that only compiled code calls."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class StageLibrary(_Unoptimised):
    """The code of a kernel that counts no references, and so needs no passes to prune them."""

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class ScalarLibrary(_Unoptimised):
    """As `StageLibrary`, with its loops left as they are."""

    def _optimize_final_module(self) -> None:
        tuning = llvm.create_pipeline_tuning_options(speed_level=int(config.OPT))
        tuning.loop_vectorization = tuning.loop_interleaving = False
        tuning.slp_vectorization = tuning.loop_unrolling = False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)
