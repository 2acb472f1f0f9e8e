// What NVRTC provides by itself, so that clang-tidy can parse the templates with no toolkit.
#pragma once

#include <__clang_cuda_builtin_vars.h>

#define __shared__ __attribute__((shared))                // NOLINT(bugprone-reserved-identifier)
#define __align__(bytes) __attribute__((aligned(bytes)))  // NOLINT(bugprone-reserved-identifier)
#define __CUDACC_VER_MAJOR__ 13                           // NOLINT(bugprone-reserved-identifier)
#define __CUDACC_VER_MINOR__ 0                            // NOLINT(bugprone-reserved-identifier)

__attribute__((device)) void __syncwarp();                                    // NOLINT(bugprone-reserved-identifier)
__attribute__((device)) unsigned long __cvta_generic_to_shared(const void*);  // NOLINT(bugprone-reserved-identifier)
