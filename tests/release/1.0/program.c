/* A program written against release 1.0. It calls every function of the C ABI, on the CPU. Never change it to suit the
 * library. Its structs are filled by position and have 1.0's sizes when it is built with 1.0's headers. */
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
static const char* const problem = "transpose_copy dtype=f32 m=2 n=3";
enum { e4m3_one = 0x38, e4m3_two = 0x40, e4m3_largest = 0x7e };

static void expect_ok(rt_status status, const char* call) {
  if (status == RT_OK) return;
  fprintf(stderr, "%s: %s\n", call, rt_last_error());
  abort();
}

/* Checks text that the library returned, and releases it. */
static void expect_text(char* text, const char* part) {
  assert(strstr(text, part) != NULL);
  rt_free(text);
}

static void transposes(void) {
  float a[6] = {1, 2, 3, 4, 5, 6}, b[6] = {0}, half = 0.5F, amax = 0;
  uint8_t q[6], q_t[6];
  const rt_config config = {sizeof(config), 64, 128, 8, 2, 0, -1};
  const rt_launch launch = {sizeof(launch), 1, NULL, &config, 1, 0};
  OK(rt_transpose_copy(F32(a, 2, 3), F32(b, 3, 2), &launch));
  assert(b[1] == 4 && b[4] == 3);
  OK(rt_transpose_add(F32(a, 2, 3), F32(b, 3, 2), NULL));
  assert(b[1] == 8);

  const rt_transpose_quantize_options options = {sizeof(options), F32(&half, 1), F32(&amax, 1)};
  OK(rt_transpose_quantize(F32(a, 2, 3), TENSOR(RT_E4M3, q, 2, 3), TENSOR(RT_E4M3, q_t, 3, 2), &options, NULL));
  assert(q[1] == e4m3_one && q_t[1] == e4m3_two && amax == 6);

  rt_transpose_entry entry = {a, b, 3, 2, 2, 3};
  const rt_grouped_transpose_options grouped = {sizeof(grouped), RT_F32, NULL};
  OK(rt_grouped_transpose(TENSOR(RT_I64, &entry, 1, 6), &grouped, NULL));
  assert(b[1] == 3 && b[3] == 2);

  assert(rt_transpose_copy(F32(a, 2, 3), F32(b, 2, 3), NULL) == RT_INVALID_ARGUMENT);
  assert(strstr(rt_last_error(), "transpose_copy") != NULL);
}

static void rows(void) {
  float x[4] = {112, 112, 112, 112}, twos[4] = {2, 2, 2, 2}, out[4], scale = 0;
  uint8_t q[4];
  const rt_hadamard_options rotate = {sizeof(rotate), 1, 4, {F32(twos, 4), NULL}, {F32(twos, 4), F32(twos, 4)}};
  OK(rt_hadamard(F32(x, 1, 4), F32(out, 1, 4), &rotate, NULL));
  assert(out[0] == 3584 && out[1] == 0);

  const rt_hadamard_quantize_options both = {sizeof(both), 1, 4, {F32(twos, 4), NULL}, 0, 1, 0};
  OK(rt_hadamard_quantize(F32(x, 1, 4), TENSOR(RT_E4M3, q, 1, 4), F32(&scale, 1), &both, NULL));
  assert(q[0] == e4m3_largest && q[1] == 0 && scale == 2);

  const rt_quantize_options floored = {sizeof(floored), 0, 1000, 1};
  OK(rt_quantize(F32(x, 1, 4), TENSOR(RT_E4M3, q, 1, 4), F32(&scale, 1), &floored, NULL));
  assert(scale == 4);

  OK(rt_copy(F32(x, 4), F32(out, 4), NULL));
  OK(rt_reduce_into(F32(twos, 4), F32(out, 4), RT_REDUCE_ADD, NULL));
  assert(out[3] == 114);
}

static const char* gather_alone(void* user, const void* mine, void* all, size_t bytes) {
  (void)user;
  memcpy(all, mine, bytes);
  return NULL;
}

static void collectives(void) {
  const rt_communicator_options options = {
      sizeof(options), 0, 1, RT_NCCL_NEVER, 4096, cpu, gather_alone, NULL, NULL, 0, 60};
  rt_communicator* communicator = NULL;
  OK(rt_communicator_create(&options, &communicator));
  int64_t bytes = 0;
  int32_t path = 0, blocks = 0;
  rt_lamport_view view;
  OK(rt_communicator_buffer_bytes(1, 4096, &bytes));
  OK(rt_communicator_path(communicator, 16, &path));
  OK(rt_communicator_view(communicator, &view, &blocks));
  assert(bytes >= 4096 && path == RT_ONE_SHOT && blocks > 0);

  float x[4] = {1, 1, 1, 1}, residual[4] = {0}, weight[4] = {1, 2, 3, 448}, out[4], scale = 0;
  uint8_t q[4];
  const rt_launch launch = {sizeof(launch), 0, NULL, NULL, 0, RT_TWO_SHOT};
  OK(rt_all_reduce(communicator, F32(x, 4), F32(residual, 4), &launch));
  const rt_rmsnorm_options norm = {sizeof(norm), -0.0F, TENSOR(RT_E4M3, q, 1, 4), F32(&scale, 1)};
  OK(rt_all_reduce_rmsnorm(communicator, F32(x, 1, 4), F32(residual, 1, 4), F32(weight, 4), F32(out, 1, 4), &norm,
                           NULL));
  assert(residual[0] == 2 && out[2] == 3 && q[1] == e4m3_two && scale == 1);
  OK(rt_communicator_check(communicator));
  OK(rt_communicator_reset(communicator));
  rt_communicator_destroy(communicator);
}

static const char* a_task_an_element(void* user, const rt_choice* choice, rt_geometry* geometry) {
  for (int32_t at = 0; at < choice->count; ++at) {
    if (strcmp(choice->names[at], user) == 0) *geometry = (rt_geometry){choice->values[at], 0};
  }
  return NULL;
}

/* The configs and the arguments are arrays, so the library must step through them by their own `struct_size`. */
static void templates(void) {
  const rt_config space[] = {{sizeof(rt_config), 0, 1, 1, 0, 0, 0}, {sizeof(rt_config), 0, 2, 1, 0, 0, 0}};
  const char* const source =
      "namespace rt::device { template <typename Spec>"
      "RT_FN void times(const typename Spec::Params& p, i64 task) { p.x[task] *= p.factor; } }";
  const rt_template_spec spec = {sizeof(spec),      2,    space,  "times",
                                 "times.h",         NULL, source, "x: inout f32[n]\nfactor: f32\n",
                                 a_task_an_element, "n"};
  const rt_template* times = NULL;
  OK(rt_template_register(&spec, &times));
  float x[64] = {1, 2, 3}, factor = 5;
  const rt_argument arguments[] = {{sizeof(rt_argument), 0, NULL, F32(x, 3), NULL},
                                   {sizeof(rt_argument), RT_F32, &factor, NULL, NULL}};
  OK(rt_template_launch(times, arguments, 2, NULL));
  assert(x[0] == 5 && x[2] == 15);

  const int64_t tile[] = {8, 16};
  const rt_tensor_map_options map = {sizeof(map), 2, tile, RT_MAP_LOAD, 64, 1, 1, 0, 0};
  rt_tensor_map_layout layout = {sizeof(layout)};
  OK(rt_tensor_map_derive(F32((void*)4096, 64, 64), &map, &layout));
  assert(layout.dimensions == 2 && layout.copies == 1 && layout.bytes == 512 && layout.box[1] == 8);
}

static void problems(void) {
  char* text = NULL;
  OK(rt_problem_parse("transpose_copy n=3 m=2 dtype=float32", NULL, &text));
  expect_text(text, problem);
  OK(rt_write_manifest("manifest.txt", problem));
  const rt_manifest_options sized = {sizeof(sized), 1};
  OK(rt_read_manifest("manifest.txt", &sized, &text));
  expect_text(text, problem);
  OK(rt_used_problems(&text));
  expect_text(text, "hadamard_quantize");
}

static int32_t note_progress(void* user, const rt_progress* progress) {
  *(int*)user = progress->done == progress->total && progress->kernel[0] != '\0';
  return 0;
}

/* Each result is followed by a word that the library must leave alone, however much its own struct has grown. */
static void life_cycle(void) {
  const uint64_t mark = 0x0123456789abcdef;
  int finished = 0;
  const rt_warm_up_options options = {sizeof(options), note_progress, &finished};
  struct {
    rt_warm_up_result result;
    uint64_t mark;
  } warmed = {{sizeof(warmed.result)}, mark};
  OK(rt_precompile(problem, "cpu", "bundle", NULL, &warmed.result));
  assert(warmed.result.kernels > 0);
  OK(rt_warm_up(problem, cpu, &options, &warmed.result));
  assert(finished && warmed.result.kernels >= warmed.result.compiled && warmed.mark == mark);

  const rt_tune_options budget = {sizeof(budget), 30};
  struct {
    rt_tune_result result;
    uint64_t mark;
  } tuned = {{sizeof(tuned.result)}, mark};
  OK(rt_autotune("user.times n=64", cpu, &budget, &tuned.result));
  assert(tuned.result.best_us > 0 && strstr(tuned.result.config, "block_n=") != NULL && tuned.mark == mark);

  OK(rt_freeze());
  assert(rt_is_frozen() && rt_warm_up("copy dtype=i64 n=9", cpu, NULL, NULL) == RT_FROZEN);
  OK(rt_unfreeze());

  struct {
    rt_stats stats;
    uint64_t mark;
  } counted = {{sizeof(counted.stats)}, mark};
  OK(rt_get_stats(&counted.stats));
  assert(counted.stats.launches > 0 && counted.stats.fallbacks == 0 && counted.mark == mark);
}

static void reports(void) {
  char* json = NULL;
  OK(rt_report_info(&json));
  expect_text(json, "tuned.json");
  OK(rt_report_run(problem, cpu, 1, &json));
  expect_text(json, "\"ok\": true");
  OK(rt_report_explain(problem, "cpu", &json));
  expect_text(json, "\"kernel\"");
  OK(rt_report_cache("list", &json));
  expect_text(json, "\"entries\"");
}

static void count_line(void* user, int32_t level, const char* message) {
  if (level >= RT_LOG_DEBUG && message[0] != '\0') ++*(int*)user;
}

/* It writes its files into the current folder. */
int main(void) {
  rt_device device;
  OK(rt_device_best(&device));
  OK(rt_device_parse("hip:3", &device));
  assert(device.kind == RT_DEVICE_HIP && device.index == 3 && rt_version()[0] >= '1');

  int lines = 0;
  const rt_options options = {sizeof(options), RT_LOG_DEBUG, NULL, 0, 0, 2, NULL, NULL, NULL, NULL, NULL,
                              "tuned.json",    NULL,         NULL};
  OK(rt_configure(&options));
  OK(rt_set_logger(count_line, &lines));
  transposes();
  rows();
  collectives();
  templates();
  problems();
  life_cycle();
  reports();
  OK(rt_set_logger(NULL, NULL));
  assert(lines > 0);
  return 0;
}
