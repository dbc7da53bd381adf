"""Compilation, SIMD, threads and random numbers for Numba kernels."""
