"""Compiles the GPU's kernels for an A100 and an H100, with whichever Triton is found. The arguments are depths."""

import inspect
import itertools
import sys

import triton
from triton.backends.compiler import GPUTarget

from tnt.kernels import triton_trees

TYPES = {"feature": "*i32", "n": "i32", "trees": "i32", "outputs": "i32"}
KERNELS = triton_trees.forward_kernel, triton_trees.backward_kernel

for depth, capability, kernel in itertools.product(map(int, sys.argv[1:]), (80, 90), KERNELS):
    constants = triton_trees.launch_options(depth)
    options = {"num_warps": constants.pop("num_warps")}
    # Triton turns an integer argument that is 1 into a constant, as these are for a tiny batch.
    ones = [name for name in ("n", "trees", "outputs") if name in kernel.arg_names and depth == 1]
    constants |= {name: 1 for name in ones if name not in kernel.do_not_specialize}
    signature = {name: "constexpr" if name in constants else TYPES.get(name, "*fp32") for name in kernel.arg_names}
    if "constexprs" not in inspect.signature(triton.compiler.ASTSource).parameters:  # Before Triton 3.3.
        signature = {name: kind for name, kind in signature.items() if name not in constants}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    assert triton.compile(source, GPUTarget("cuda", capability, 32), options).asm["cubin"]
    print("compiled on", triton.__version__)
