// The peer of the rotations at width 128: a warp owns one run, four values a lane. The quantiser rotates twice, once to
// find each row's largest magnitude and once to write. CuPy compiles this with NVRTC, so it includes no header.

struct Quad {
  float at[4];
};

__device__ __forceinline__ float from_half(unsigned bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<unsigned short>(bits)));
  return value;
}

__device__ __forceinline__ unsigned to_bf16_pair(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ __forceinline__ unsigned to_e4m3_pair(float low, float high) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ __forceinline__ int quad_in_row() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ __forceinline__ size_t quad_in_matrix(int quads) { return size_t(blockIdx.y) * quads + quad_in_row(); }

__device__ __forceinline__ Quad widen(uint2 bf16s) {
  return {{__uint_as_float(bf16s.x << 16), __uint_as_float(bf16s.x & 0xFFFF0000), __uint_as_float(bf16s.y << 16),
           __uint_as_float(bf16s.y & 0xFFFF0000)}};
}

__device__ __forceinline__ Quad scaled(Quad v, const float4* singles, const uint2* halves) {
  const float4 s = singles[quad_in_row()];
  const uint2 h = halves[quad_in_row()];
  return {{v.at[0] * s.x * from_half(h.x), v.at[1] * s.y * from_half(h.x >> 16), v.at[2] * s.z * from_half(h.y),
           v.at[3] * s.w * from_half(h.y >> 16)}};
}

__device__ __forceinline__ Quad rotated(Quad v) {
  const float sums[] = {v.at[0] + v.at[1], v.at[2] + v.at[3]};
  const float gaps[] = {v.at[0] - v.at[1], v.at[2] - v.at[3]};
  v = Quad{{sums[0] + sums[1], gaps[0] + gaps[1], sums[0] - sums[1], gaps[0] - gaps[1]}};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const float other = __shfl_xor_sync(0xFFFFFFFF, v.at[i], distance);
      v.at[i] = threadIdx.x & distance ? other - v.at[i] : other + v.at[i];
    }
    v.at[i] *= 0.0883883476F;
  }
  return v;
}

extern "C" __global__ void find_amax(const uint2* x, const float4* singles, const uint2* halves, unsigned* amax,
                                     int quads) {
  __shared__ unsigned of_warps[8];
  float top = 0;
  if (quad_in_row() < quads) {
    const Quad v = rotated(scaled(widen(x[quad_in_matrix(quads)]), singles, halves));
    top = fmaxf(fmaxf(fabsf(v.at[0]), fabsf(v.at[1])), fmaxf(fabsf(v.at[2]), fabsf(v.at[3])));
  }
  unsigned bits = __reduce_max_sync(0xFFFFFFFF, __float_as_uint(top));
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = bits;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int warp = 1; warp < 8; ++warp) bits = max(bits, of_warps[warp]);
  atomicMax(amax + blockIdx.y, bits);
}

extern "C" __global__ void write_fp8(const uint2* x, const float4* singles, const uint2* halves, const float* amax,
                                     unsigned* q, float* scales, int quads) {
  if (quad_in_row() >= quads) return;
  const float top = amax[blockIdx.y] > 0 ? amax[blockIdx.y] : 1;
  if (quad_in_row() == 0) scales[blockIdx.y] = top / 448;
  const float gain = 448 / top;
  const Quad v = rotated(scaled(widen(x[quad_in_matrix(quads)]), singles, halves));
  q[quad_in_matrix(quads)] = to_e4m3_pair(v.at[0] * gain, v.at[1] * gain) | to_e4m3_pair(v.at[2] * gain, v.at[3] * gain)
                                                                                << 16;
}

extern "C" __global__ void rotate_then_scale(const uint2* x, const float4* singles, const uint2* halves, uint2* out,
                                             int quads) {
  if (quad_in_row() >= quads) return;
  const Quad v = scaled(rotated(widen(x[quad_in_matrix(quads)])), singles, halves);
  out[quad_in_matrix(quads)] = make_uint2(to_bf16_pair(v.at[0], v.at[1]), to_bf16_pair(v.at[2], v.at[3]));
}
