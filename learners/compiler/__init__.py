"""numba's compiler, without the work that no kernel needs. It halves a first start."""
