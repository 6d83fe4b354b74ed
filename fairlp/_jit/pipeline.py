"""How numba compiles one function, less the work that does nothing for a kernel's speed.

Importing this raises ImportError or AttributeError if a private part of numba is missing.
"""

import functools
from typing import Any

import numpy as np
from llvmlite import binding
from numba.core import codegen, compiler, lowering, pythonapi, registry, typed_passes
from numba.core.compiler_machinery import register_pass

from fairlp._jit.callgraph import full_name

# These serve what no kernel has: `with`, closures, comprehensions, branches on types or constants,
# and whole-array expressions that are worth fusing. The last two only explain errors and types.
_SKIPPED = """
    with_lifting inline_closure_likes make_function_op_code_to_jit_function
    rewrite_semantic_constants dead_branch_prune find_literally literal_unroll LiteralPropagation
    inline_overloads nopython_rewrites nopython_supported_feature_validation annotate_types
""".split()  # noqa: SIM905
_TYPING = registry.cpu_target.typing_context
_NDARRAY = "fairlp_ndarray"
binding.add_symbol(_NDARRAY, id(np.ndarray))


class _KernelLibrary(codegen.JITCodeLibrary):
    """LLVM optimises a kernel once, with all its steps. Numba would do so three times."""

    if hasattr(codegen.CPUCodegen, "_pass_builder"):  # from numba 0.62

        def _optimize_functions(self, module: Any) -> None:
            # This only shrinks the code, which is copied into each caller's library.
            module.data_layout = self._codegen._data_layout
            passes = binding.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
            passes.add_refprune_pass()
            passes.run(module, self._codegen._pass_builder())

        def _optimize_final_module(self) -> None:
            # Level 3 and unrolled loops make half as much code again, and it runs no faster.
            options = binding.create_pipeline_tuning_options(2)
            options.loop_unrolling = False
            builder = binding.create_pass_builder(self._codegen._tm, options)
            passes = builder.getModulePassManager()
            passes.add_refprune_pass()
            # An array is passed as seven words. LLVM drops the unused ones if a step is private.
            for function in self._final_module.functions:
                if function.linkage is binding.Linkage.linkonce_odr and "fairlp" in function.name:
                    function.linkage = "internal"
            passes.run(self._final_module, builder)


class _StepLibrary(_KernelLibrary):
    """Only ever linked into kernels, which optimise all of it and make their own machine code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Typing:
    """Numba's typing context, but it remembers the type of each operation.

    Numba tries every overload of an operator, those for text and dates too, at each use.
    """

    def __getattr__(self, name: str) -> Any:
        return getattr(_TYPING, name)

    def resolve_function_type(self, function: Any, args: Any, kws: Any) -> Any:
        if full_name(getattr(function, "typing_key", function)).startswith("_operator."):
            return _operation_type(function, *args)
        return _TYPING.resolve_function_type(function, args, kws)


@functools.cache
def _operation_type(operator: Any, *args: Any) -> Any:
    return _TYPING.resolve_function_type(operator, args, {})


class _Lower(lowering.Lower):
    """A step's arguments stay in registers. Numba would load a whole tuple to read one field."""

    def init(self) -> None:
        super().init()
        if not self.context.enable_nrt:  # A reference count needs a variable that can be cleared.
            self._singly_assigned_vars.update(self.func_ir.arg_names)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name, lowering_class = "fairlp_lowering", _Lower


class _Python(pythonapi.PythonAPI):
    """Numba would unpickle the class of each array that it returns. This links to the class."""

    def serialize_object(self, value: Any) -> Any:
        return value if value is np.ndarray else super().serialize_object(value)

    def unserialize(self, data: Any) -> Any:
        return self.get_c_object(_NDARRAY) if data is np.ndarray else super().unserialize(data)


class KernelCompiler(compiler.Compiler):
    """Compiles a function to machine code that can be cached."""

    library = _KernelLibrary

    def define_pipelines(self) -> list[Any]:
        state = self.state
        state.typingctx, state.flags.no_compile = _Typing(), self.library is _StepLibrary
        state.library = self.library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        state.targetctx.get_python_api = functools.partial(_Python, state.targetctx)
        [pipeline] = super().define_pipelines()
        pipeline.passes = [
            (_Lowering if each is typed_passes.NativeLowering else each, words)
            for each, words in pipeline.passes
            if each.name() not in _SKIPPED
        ]
        return [pipeline]


class StepCompiler(KernelCompiler):
    """Compiles a function only as far as LLVM's IR, for its callers to link."""

    library = _StepLibrary
