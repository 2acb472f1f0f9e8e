/* A program written against release 1.1. It uses what that release added to the C ABI, on the CPU. Never change it to
 * suit the library. Its structs are filled by position. */
#include <assert.h>
#include <rt/rtkernels_c.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OK(call) expect_ok(call, #call)
#define F32(data, ...) TENSOR(RT_F32, data, __VA_ARGS__)
#define TENSOR(dtype, data, ...)                                                                            \
  (&(rt_tensor){sizeof(rt_tensor), dtype, data, cpu, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), 0, \
                (int64_t[]){__VA_ARGS__}, NULL})

static const rt_device cpu = {RT_DEVICE_CPU, 0};

static void expect_ok(rt_status status, const char* call) {
  if (status == RT_OK) return;
  fprintf(stderr, "%s: %s\n", call, rt_last_error());
  abort();
}

static void norms(void) {
  float x[4] = {1, 1, 1, 1}, residual[4] = {1, 1, 1, 1}, sum[4], weight[4] = {0, 1, 2, 126}, out[4], scale = 0;
  const rt_norm_options norm = {sizeof(norm), -0.0F, F32(residual, 1, 4), F32(sum, 1, 4), 1, 1, 0, 1,
                                {NULL, NULL}, NULL};
  OK(rt_rms_norm(F32(x, 1, 4), F32(weight, 4), F32(out, 1, 4), &norm, NULL));
  assert(out[2] == 3 && sum[0] == 2 && residual[0] == 1);

  int8_t q[4];
  const rt_norm_quantize_options both = {sizeof(both),
                                         -0.0F,
                                         F32(out, 1, 4),
                                         F32(residual, 1, 4),
                                         NULL,
                                         1,
                                         0,
                                         0,
                                         1,
                                         {NULL, NULL},
                                         0,
                                         0,
                                         0,
                                         RT_FORMAT_NONE,
                                         RT_SCALES_STRIDED,
                                         RT_ROUND_UP,
                                         RT_FORMULA_DIVIDE,
                                         NULL,
                                         0,
                                         0,
                                         NULL};
  OK(rt_rms_norm_quantize(F32(x, 1, 4), F32(weight, 4), TENSOR(RT_I8, q, 1, 4), F32(&scale, 1), &both, NULL));
  assert(q[1] == 2 && q[3] == 127 && scale == 1 && out[3] == 127 && residual[0] == 2);
}

/* In f32, silu(g) is g from about 17 up. */
static void activations(void) {
  float gate[2] = {32, 100}, up[2] = {1, -2}, out[2], half = 0.5F;
  const rt_act_and_mul_options clamped = {sizeof(clamped), RT_SILU, 64, 0, 1, {NULL, NULL}, NULL};
  OK(rt_act_and_mul(F32(gate, 1, 2), F32(up, 1, 2), F32(out, 1, 2), &clamped, NULL));
  assert(out[0] == 32 && out[1] == -128);

  int8_t q[2];
  const rt_act_and_mul_quantize_options given = {
      sizeof(given), RT_GELU_TANH, 0, 0, 1, {NULL, NULL}, 0, 0, 0, 0, 0, 0, 0, F32(&half, 1), 0, 90, NULL};
  OK(rt_act_and_mul_quantize(F32(gate, 1, 2), F32(up, 1, 2), TENSOR(RT_I8, q, 1, 2), NULL, &given, NULL));
  assert(q[0] == 16 && q[1] == -90);
}

static void formats(void) {
  const int64_t shape[] = {1, 32};
  const rt_quantized_layout_options wanted = {sizeof(wanted), RT_FORMAT_MXFP4, 0, RT_SCALES_SWIZZLED, 0, 0};
  rt_tensor_layout codes = {sizeof(codes)}, exponents = {sizeof(exponents)};
  OK(rt_quantized_layout(2, shape, &wanted, &codes, &exponents));
  assert(codes.dtype == RT_E2M1X2 && codes.shape[1] == 16 && exponents.dtype == RT_E8M0 && exponents.bytes == 512);

  float x[32] = {14, -1}, out[32];
  uint8_t q[16], scales[512];
  const rt_quantize_options down = {sizeof(down), 0, 0, 0, RT_FORMAT_MXFP4, RT_SCALES_SWIZZLED, RT_ROUND_DOWN, 0,
                                    NULL,         0, 0};
  OK(rt_quantize(F32(x, 1, 32), TENSOR(RT_E2M1X2, q, 1, 16), TENSOR(RT_E8M0, scales, 512), &down, NULL));
  const rt_dequantize_options back = {sizeof(back), RT_FORMAT_MXFP4, 0, RT_SCALES_SWIZZLED, NULL};
  OK(rt_dequantize(TENSOR(RT_E2M1X2, q, 1, 16), TENSOR(RT_E8M0, scales, 512), F32(out, 1, 32), &back, NULL));
  assert(q[0] == 0x97 && scales[0] == 128 && out[0] == 12 && out[1] == -1);
}

static void matrices(void) {
  int8_t signs[4] = {1, 1, -1, 1};
  const rt_hadamard_matrix *matrix = NULL, *other = NULL;
  rt_hadamard_matrix_description about = {sizeof(about)};
  OK(rt_hadamard_matrix_create(TENSOR(RT_I8, signs, 2, 2), &matrix));
  OK(rt_hadamard_matrix_describe(matrix, &about));
  OK(rt_hadamard_matrix_parse(about.name, &other));
  assert(about.order == 2 && about.signs[2] == -1 && strcmp(about.name, "2:08") == 0 && other == matrix);

  float x[2] = {3, 1};
  OK(rt_hadamard_matrix_transpose(matrix, &other));
  const rt_hadamard_options there = {sizeof(there), 1, 2, {NULL, NULL}, {NULL, NULL}, matrix};
  const rt_hadamard_options back = {sizeof(back), 0.5F, 2, {NULL, NULL}, {NULL, NULL}, other};
  OK(rt_hadamard(F32(x, 1, 2), F32(x, 1, 2), &there, NULL));
  assert(x[0] == 4 && x[1] == -2);
  OK(rt_hadamard(F32(x, 1, 2), F32(x, 1, 2), &back, NULL));
  assert(x[0] == 3 && x[1] == 1);

  OK(rt_hadamard_matrix_for_width(14336, &other));
  OK(rt_hadamard_matrix_describe(other, &about));
  assert(about.order == 28);
}

static void any_op(void) {
  const rt_op* op = NULL;
  rt_op_description about = {sizeof(about)};
  OK(rt_op_at(0, &op));
  assert(op != NULL);
  OK(rt_op_find("reduce_into", &op));
  OK(rt_op_describe(op, &about));
  rt_parameter dst = {sizeof(dst)};
  OK(rt_op_parameter(op, 1, &dst));
  assert(strcmp(about.name, "reduce_into") == 0 && about.parameter_count >= 3);
  assert(strcmp(dst.name, "dst") == 0 && dst.kind == RT_PARAMETER_TENSOR && dst.access == RT_UPDATED);

  float a[2] = {1, 5}, b[2] = {3, 3};
  const rt_argument arguments[] = {{sizeof(rt_argument), 0, NULL, F32(a, 2), NULL, NULL},
                                   {sizeof(rt_argument), 0, NULL, F32(b, 2), NULL, NULL},
                                   {sizeof(rt_argument), RT_TEXT, "max", NULL, NULL, NULL}};
  OK(rt_op_call(op, arguments, 3, NULL));
  assert(b[0] == 3 && b[1] == 5);
}

static const char* gather_alone(void* user, const void* mine, void* all, size_t bytes) {
  (void)user;
  memcpy(all, mine, bytes);
  return NULL;
}

static int32_t stop(void* user, const rt_progress* progress) {
  *(int32_t*)user = progress->total > 0;
  return 1;
}

static void cancelling(void) {
  const rt_communicator_options options = {
      sizeof(options), 0, 1, RT_NCCL_NEVER, 4096, cpu, gather_alone, NULL, NULL, 0, 60};
  rt_communicator* communicator = NULL;
  OK(rt_communicator_create(&options, &communicator));
  rt_communicator_abort(communicator);
  assert(rt_communicator_check(communicator) == RT_CANCELLED);
  rt_communicator_destroy(communicator);

  int32_t told = 0;
  const rt_tune_options budget = {sizeof(budget), 30, stop, &told};
  assert(rt_autotune("transpose_copy dtype=f32 m=2 n=3", cpu, &budget, NULL) == RT_CANCELLED && told);
}

int main(void) {
  norms();
  activations();
  formats();
  matrices();
  any_op();
  cancelling();
  return 0;
}
