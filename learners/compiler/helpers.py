"""Functions that kernels call, compiled once for their arguments' types.

numba's own way compiles one again for each kind of caller, down to machine code.
"""

import functools
from typing import Any

from numba.core import types
from numba.core.types.misc import VarArg
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin


def register_helper(dispatcher: Any) -> None:
    """Compiled code that calls its Python function gets what it builds."""
    function = dispatcher.py_func

    @functools.cache
    def build(kinds: tuple[Any, ...]) -> Any:
        return dispatcher._compiler.compile(kinds, None)

    class _Typing(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, kinds: Any, keywords: Any) -> Any:
            parameters, kinds = dispatcher.fold_argument_types(kinds, keywords)
            return build(tuple(kinds)).signature.replace(pysig=parameters)

    infer_global(function, types.Function(_Typing))

    @lower_builtin(function, VarArg(types.Any))  # type: ignore[untyped-decorator]
    def _call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        built = build(signature.args)
        context.add_linking_libs([built.library])
        return context.call_internal(builder, built.fndesc, signature, values)
