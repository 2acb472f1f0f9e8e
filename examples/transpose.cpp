// A transpose with shapes that are known only at run time. The first call compiles, or reads the cache.
#include <rt/rtkernels.h>

#include <cstdio>

#include "memory.h"

int main() {
  return example::run([] {
    const rt::Device device = example::open_device();
    const std::int64_t m = 1001, n = 768;
    const example::Array<float> a(device, m * n), b(device, n * m);
    for (std::int64_t at = 0; at < m * n; ++at) a[at] = static_cast<float>(at);

    const rt::Tensor src{a.data(), rt::DType::f32, {m, n}, device};
    const rt::Tensor dst{b.data(), rt::DType::f32, {n, m}, device};
    rt::transpose_copy(src, dst);
    example::wait(device);

    std::int64_t wrong = 0;
    for (std::int64_t at = 0; at < m * n; ++at) wrong += b[at % n * m + at / n] != a[at] ? 1 : 0;
    std::printf("on %s: %ld wrong, %lu compiled\n", device.text().c_str(), wrong, rt::stats().compiles);
    return wrong == 0 ? 0 : 1;
  });
}
