"""Transposes a NumPy array. A PyTorch or CuPy tensor on a GPU takes the same call."""

import numpy

import rtkernels

src = numpy.arange(6, dtype=numpy.float32).reshape(2, 3)
dst = numpy.empty((3, 2), dtype=numpy.float32)
rtkernels.transpose_copy(src, dst)
print(dst.tolist())
