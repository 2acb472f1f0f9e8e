"""Hadamard matrices that are not the defaults, and what the tests do with them."""

import os
import subprocess
import sys

import numpy
import torch

import rtkernels
from rtkernels import HadamardMatrix

SMALL = [[1, 1, 1, 1], [1, -1, 1, -1], [1, -1, -1, 1], [1, 1, -1, -1]]


def shuffled_signs(width, seed):
    """The default's rows, in another order and with some negated. Tests that count compiles have their own seeds."""
    generator, signs = numpy.random.default_rng(seed), numpy.array(HadamardMatrix.for_width(width).signs)
    return generator.permutation(signs) * generator.choice([-1, 1], (len(signs), 1))


def shuffled(width, seed=0):
    return HadamardMatrix(shuffled_signs(width, seed))


def sylvester(size):
    return numpy.ones((1, 1)) if size == 1 else numpy.kron([[1, 1], [1, -1]], sylvester(size // 2))


def rotate(x, width, matrix=None):
    out = torch.empty_like(x)
    rtkernels.hadamard(x, out, width=width, matrix=matrix)
    return out


def python(*arguments, cache, given=None):
    options = {"env": os.environ | {"RTK_CACHE_DIR": str(cache)}, "input": given, "stdout": subprocess.PIPE}
    return subprocess.run([sys.executable, *arguments], text=True, check=True, **options).stdout
