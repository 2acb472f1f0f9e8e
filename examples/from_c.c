/* A transpose through the C ABI, in C99. */
#include <rt/rtkernels_c.h>
#include <stdio.h>

int main(void) {
  int32_t a[2][3] = {{1, 2, 3}, {4, 5, 6}};
  int32_t b[3][2] = {{0}};
  const int64_t src_shape[] = {2, 3};
  const int64_t dst_shape[] = {3, 2};
  const rt_device cpu = {RT_DEVICE_CPU, 0};
  const rt_tensor src = {
      .struct_size = sizeof src, .dtype = RT_I32, .data = a, .device = cpu, .rank = 2, .shape = src_shape};
  const rt_tensor dst = {
      .struct_size = sizeof dst, .dtype = RT_I32, .data = b, .device = cpu, .rank = 2, .shape = dst_shape};

  if (rt_transpose_copy(&src, &dst, NULL) != RT_OK) {
    fprintf(stderr, "%s\n", rt_last_error());
    return 1;
  }
  printf("the last row is %d %d\n", b[2][0], b[2][1]);

  /* A failure is a status and a message. */
  const rt_status status = rt_transpose_copy(&src, &src, NULL);
  printf("status %d: %s\n", status, rt_last_error());
  return b[2][0] == 3 && b[2][1] == 6 && status == RT_INVALID_ARGUMENT ? 0 : 1;
}
