/* A program written against release 1.2. It uses what that release added to the C ABI, on the CPU. Never change it to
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

static int32_t position_of(const rt_op* op, const char* name) {
  for (int32_t at = 0;; ++at) {
    rt_parameter parameter = {sizeof(parameter)};
    OK(rt_op_parameter(op, at, &parameter));
    if (strcmp(parameter.name, name) == 0) return at;
  }
}

static void recipes(void) {
  const rt_op* op = NULL;
  OK(rt_op_from_recipe("act  activation=relu2", &op));
  rt_op_description about = {sizeof(about)};
  OK(rt_op_describe(op, &about));
  assert(strcmp(about.text, "act activation=relu2 | store") == 0 && about.parameter_count <= 16);

  float x[4] = {-1, 0, 2, 3}, out[4];
  rt_argument arguments[16];
  rt_tensor_layout layouts[16];
  for (int at = 0; at < 16; ++at) {
    arguments[at] = (rt_argument){sizeof(rt_argument)};
    layouts[at] = (rt_tensor_layout){sizeof(rt_tensor_layout)};
  }
  arguments[position_of(op, "x")].tensor = F32(x, 1, 4);
  OK(rt_op_output_layouts(op, arguments, about.parameter_count, layouts));
  assert(layouts[position_of(op, "out")].bytes == sizeof(out));
  arguments[position_of(op, "out")].tensor = F32(out, 1, 4);
  OK(rt_op_call(op, arguments, about.parameter_count, NULL));
  assert(out[0] == 0 && out[3] == 9);
}

static void scales(void) {
  float x[4] = {1, -254, 2, 3}, scale = 0;
  const rt_tensor_scale_options options = {sizeof(options), 127, 0};
  OK(rt_tensor_scale(F32(x, 2, 2), F32(&scale, 1), &options, NULL));
  assert(scale == 2);

  int8_t q[4] = {1, 2, 3, 4};
  const rt_dequantize_options blocks = {sizeof(blocks), RT_FORMAT_NONE, 0, RT_SCALES_STRIDED, NULL, 0, 2};
  OK(rt_dequantize(TENSOR(RT_I8, q, 2, 2), F32(&scale, 1, 1), F32(x, 2, 2), &blocks, NULL));
  assert(x[0] == 2 && x[3] == 8);
}

static void matrices(void) {
  float dense[4] = {1, 1, -1, 1}, pre[2] = {0, 0};
  const rt_hadamard_matrix* matrix = NULL;
  OK(rt_hadamard_matrix_factor(F32(dense, 2, 2), F32(pre, 2), &matrix));
  assert(matrix != NULL && pre[0] == -pre[1]);
}

static int32_t count(void* user, const char* problem, const rt_tune_result* result) {
  *(int*)user += problem != NULL && result->tried > 0;
  return 0;
}

static void serving(void) {
  const int64_t tokens[2] = {1, 3};
  char* text = NULL;
  OK(rt_problem_at_token_counts("quantize dtype=f32 n=64", tokens, 2, &text));
  assert(strstr(text, "m=3") != NULL);
  rt_free(text);

  rt_options settings = {sizeof(settings)};
  settings.tuning_file = "tuning.json";
  settings.background_compile = -1;
  OK(rt_configure(&settings));
  int tuned = 0;
  const rt_tune_options options = {sizeof(options), 0.1, NULL, &tuned, count, tokens, 2};
  OK(rt_autotune_all("quantize dtype=f32 n=64\n", cpu, &options));
  assert(tuned == 2);

  OK(rt_get_fallbacks(&text));
  assert(text[0] == 0);
  rt_free(text);
  assert(rt_report_bundle("no_such_folder", NULL, NULL, &text) != RT_OK);
}

int main(void) {
  recipes();
  scales();
  matrices();
  serving();
  return 0;
}
