#!/usr/bin/env bash
# Runs real problems on the best device present: a cold compile, a cache hit, and bandwidth beside a plain copy.
set -euo pipefail
rtk=$1
RTK_CACHE_DIR=$(mktemp -d)
export RTK_CACHE_DIR
trap 'rm -rf "$RTK_CACHE_DIR"' EXIT

step() { printf '\n== %s\n' "$1"; }

step "What is here"
"$rtk" info
step "An empty cache: the kernel is compiled, checked against the reference, and timed"
"$rtk" run transpose_copy dtype=bf16 m=50304 n=768
step "Another process and another shape: the same kernel comes from the cache"
"$rtk" run transpose_copy dtype=bf16 m=4096 n=8192
step "More problems, beside a copy of as many bytes"
"$rtk" bench /dev/stdin <<'END'
transpose_copy dtype=bf16 m=50257 n=768
transpose_copy dtype=e4m3 m=16384 n=3072
transpose_add dtype=bf16 m=50304 n=768
rms_norm_quantize dtype=bf16 m=8192 n=4096 residual=true width=128
act_and_mul_quantize dtype=bf16 m=4096 n=14336 group=128
hadamard dtype=bf16 m=8192 n=5120 width=128 post=f16,f32
hadamard_quantize dtype=bf16 m=8192 n=5120 width=128 pre=f32,f16
END
