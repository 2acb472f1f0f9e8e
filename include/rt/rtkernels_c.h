/* The C ABI of librtkernels. rt/rtkernels.h is an inline C++ layer over it.
 *
 * A function that can fail returns an rt_status, and rt_last_error() says why. No exception crosses this boundary.
 * Every function may be called from any thread.
 *
 * A struct that begins with `struct_size` only ever grows at its end. Zero it, set `struct_size` to its sizeof, and
 * fill in what you need: zero always means "the default". */
#ifndef RT_RTKERNELS_C_H
#define RT_RTKERNELS_C_H

#include <stddef.h>
#include <stdint.h>

#define RT_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C99. */

/* ---- Errors */

typedef int32_t rt_status;
enum {
  RT_OK = 0,
  RT_INVALID_ARGUMENT = 1, /* a tensor, option, config or text is wrong; nothing was written */
  RT_UNAVAILABLE = 2,      /* a driver, compiler or device is missing */
  RT_COMPILE_ERROR = 3,    /* the message carries the compiler's log */
  RT_DEVICE_ERROR = 4,     /* the driver refused a call */
  RT_IO_ERROR = 5,         /* a file that the caller named cannot be read or written */
  RT_OUT_OF_MEMORY = 6,
  RT_INTERNAL_ERROR = 7,
  RT_FROZEN = 8,    /* the call would have to compile, load or touch the disk */
  RT_CANCELLED = 9, /* a callback asked to stop */
  RT_TIMEOUT = 10   /* a rank waited in vain for another */
};

/* The message of this thread's last failure. It stays valid until the thread's next failure. */
RT_API const char* rt_last_error(void);

/* "major.minor.patch" of the library that is loaded. */
RT_API const char* rt_version(void);

/* Releases text that the library returned through a `char**`. */
RT_API void rt_free(char* text);

/* ---- Devices and tensors */

enum { RT_DEVICE_CPU = 0, RT_DEVICE_CUDA = 1, RT_DEVICE_HIP = 2 };

typedef struct rt_device {
  int32_t kind;
  int32_t index;
} rt_device;

/* Reads "cpu", "cuda", "cuda:1" or "hip:0". */
RT_API rt_status rt_device_parse(const char* text, rt_device* device);

/* The first CUDA device, else the first HIP device, else the CPU. */
RT_API rt_status rt_device_best(rt_device* device);

typedef int32_t rt_dtype;
enum {
  RT_U8 = 1,
  RT_I8 = 2,
  RT_I16 = 3,
  RT_I32 = 4,
  RT_I64 = 5,
  RT_E4M3 = 6,
  RT_E5M2 = 7,
  RT_E4M3FNUZ = 8,
  RT_E5M2FNUZ = 9,
  RT_F16 = 10,
  RT_BF16 = 11,
  RT_F32 = 12,
  RT_F64 = 13
};

/* A view of the caller's memory. */
typedef struct rt_tensor {
  uint32_t struct_size;
  rt_dtype dtype;
  void* data;
  rt_device device;
  int32_t rank;
  int32_t read_only; /* non-zero: refuse this tensor as an output */
  const int64_t* shape;
  const int64_t* strides; /* in elements; NULL means contiguous */
} rt_tensor;

/* ---- How to launch */

/* Triton's names and meanings. A config changes speed, never results. */
typedef struct rt_config {
  uint32_t struct_size;
  int32_t block_m;
  int32_t block_n;
  int32_t num_warps;
  int32_t num_stages;
  int32_t num_ctas;
  int32_t tma;
} rt_config;

typedef struct rt_launch {
  uint32_t struct_size;
  int32_t max_sms; /* occupy at most this many multiprocessors, or CPU threads */
  void* stream;    /* a CUstream or hipStream_t */
  const rt_config* config;
  int32_t pdl;       /* non-zero: programmatic dependent launch, where the device has it */
  int32_t algorithm; /* of an all-reduce: RT_ONE_SHOT or RT_TWO_SHOT */
} rt_launch;

/* ---- Ops. `launch` may be NULL. docs/ops.md defines each result. */

/* dst[j, i] = src[i, j] */
RT_API rt_status rt_transpose_copy(const rt_tensor* src, const rt_tensor* dst, const rt_launch* launch);

/* dst[j, i] += src[i, j] */
RT_API rt_status rt_transpose_add(const rt_tensor* src, const rt_tensor* dst, const rt_launch* launch);

typedef struct rt_transpose_quantize_options {
  uint32_t struct_size;
  const rt_tensor* inv_scale; /* one f32; NULL counts as 1 */
  const rt_tensor* amax;      /* one f32 that max |src| is folded into, or NULL */
} rt_transpose_quantize_options;

/* q = fp8(src * inv_scale), and q_t its transpose. Either may be NULL, and so may `options`. */
RT_API rt_status rt_transpose_quantize(const rt_tensor* src, const rt_tensor* q, const rt_tensor* q_t,
                                       const rt_transpose_quantize_options* options, const rt_launch* launch);

typedef struct rt_hadamard_options {
  uint32_t struct_size;
  float scale; /* 0: 1 / sqrt(width) */
  int64_t width;
  const rt_tensor* pre[2];
  const rt_tensor* post[2];
} rt_hadamard_options;

/* out = H(x * pre * scale) * post, over each run of `width` columns */
RT_API rt_status rt_hadamard(const rt_tensor* x, const rt_tensor* out, const rt_hadamard_options* options,
                             const rt_launch* launch);

typedef struct rt_hadamard_quantize_options {
  uint32_t struct_size;
  float scale;
  int64_t width;
  const rt_tensor* pre[2];
  int64_t group; /* columns that share a scale; 0: the whole row */
  float amax_floor;
  int32_t pow2; /* non-zero: round scales up to powers of two */
} rt_hadamard_quantize_options;

/* q * scales is H(x * pre * scale), to the precision of q's fp8 type */
RT_API rt_status rt_hadamard_quantize(const rt_tensor* x, const rt_tensor* q, const rt_tensor* scales,
                                      const rt_hadamard_quantize_options* options, const rt_launch* launch);

typedef struct rt_quantize_options {
  uint32_t struct_size;
  int64_t group;
  float amax_floor;
  int32_t pow2;
} rt_quantize_options;

/* The same with no rotation. `options` may be NULL. */
RT_API rt_status rt_quantize(const rt_tensor* x, const rt_tensor* q, const rt_tensor* scales,
                             const rt_quantize_options* options, const rt_launch* launch);

/* dst = src */
RT_API rt_status rt_copy(const rt_tensor* src, const rt_tensor* dst, const rt_launch* launch);

enum { RT_REDUCE_ADD = 0, RT_REDUCE_MIN = 1, RT_REDUCE_MAX = 2 };

/* dst = op(dst, src) */
RT_API rt_status rt_reduce_into(const rt_tensor* src, const rt_tensor* dst, int32_t op, const rt_launch* launch);

/* One matrix of m rows and n columns. The strides are those of the rows, in elements. */
typedef struct rt_transpose_entry {
  const void* src;
  void* dst;
  int64_t m;
  int64_t n;
  int64_t src_stride;
  int64_t dst_stride;
} rt_transpose_entry;

typedef struct rt_grouped_transpose_options {
  uint32_t struct_size;
  rt_dtype dtype;
  const rt_tensor* workspace; /* only for TMA; may be NULL */
} rt_grouped_transpose_options;

/* `table` is i64 of shape [count, 6], each row an rt_transpose_entry. */
RT_API rt_status rt_grouped_transpose(const rt_tensor* table, const rt_grouped_transpose_options* options,
                                      const rt_launch* launch);

/* ---- All-reduce. docs/collectives.md describes it. */

enum { RT_ONE_SHOT = 1, RT_TWO_SHOT = 2, RT_THROUGH_NCCL = 3 };
enum { RT_NCCL_ON_DEMAND = 0, RT_NCCL_AT_CREATION = 1, RT_NCCL_ALWAYS = 2, RT_NCCL_NEVER = 3 };

typedef struct rt_communicator rt_communicator;

/* Puts every rank's `bytes` bytes into `all`, in rank order. Returns NULL, or why it could not. */
typedef const char* (*rt_all_gather)(void* user, const void* mine, void* all, size_t bytes);

typedef struct rt_communicator_options {
  uint32_t struct_size;
  int32_t rank;
  int32_t world;
  int32_t nccl;
  int64_t capacity; /* the largest payload in bytes that is not to go through NCCL */
  rt_device device;
  rt_all_gather all_gather; /* in use, with `user`, for as long as the communicator lives */
  void* user;
  void* const* buffers; /* every rank's memory, if the caller has mapped it */
  int64_t buffer_count;
  double timeout_seconds;
} rt_communicator_options;

/* Collective. If it fails on one rank, it fails on all. */
RT_API rt_status rt_communicator_create(const rt_communicator_options* options, rt_communicator** communicator);
RT_API void rt_communicator_destroy(rt_communicator* communicator);

/* The size of each of `buffers`, which are aligned to 256. */
RT_API rt_status rt_communicator_buffer_bytes(int32_t world, int64_t capacity, int64_t* bytes);

/* RT_ONE_SHOT, RT_TWO_SHOT or RT_THROUGH_NCCL */
RT_API rt_status rt_communicator_path(const rt_communicator* communicator, int64_t bytes, int32_t* path);

/* RT_TIMEOUT if a call has waited in vain for a rank. It does not wait for the device. */
RT_API rt_status rt_communicator_check(const rt_communicator* communicator);

/* Collective. It makes the communicator usable again, with the same addresses. */
RT_API rt_status rt_communicator_reset(rt_communicator* communicator);

/* For a template of your own: its argument, and the most blocks that it may have. Either may be NULL. */
typedef struct rt_lamport_view {
  uint64_t opaque[12];
} rt_lamport_view;
RT_API rt_status rt_communicator_view(const rt_communicator* communicator, rt_lamport_view* view, int32_t* max_blocks);

RT_API rt_status rt_all_reduce(rt_communicator* communicator, const rt_tensor* x, const rt_tensor* out,
                               const rt_launch* launch);

#define RT_DEFAULT_EPS 1e-6F

typedef struct rt_rmsnorm_options {
  uint32_t struct_size;
  float eps; /* taken as it is, even 0; RT_DEFAULT_EPS if the options are NULL */
  const rt_tensor* q;
  const rt_tensor* scales;
} rt_rmsnorm_options;

RT_API rt_status rt_all_reduce_rmsnorm(rt_communicator* communicator, const rt_tensor* x, const rt_tensor* residual,
                                       const rt_tensor* weight, const rt_tensor* out, const rt_rmsnorm_options* options,
                                       const rt_launch* launch);

/* ---- Tensor maps. docs/tma.md describes them. */

enum { RT_MAP_LOAD = 0, RT_MAP_MULTICAST_LOAD = 1, RT_MAP_STORE = 2, RT_MAP_REDUCE = 3 };

typedef struct rt_tensor_map_options {
  uint32_t struct_size;
  int32_t rank;
  const int64_t* tile;
  int32_t use;
  int32_t swizzle;
  int32_t multicast;
  int32_t fill_nan;
  int32_t rewritable;
  rt_dtype internal_type;
} rt_tensor_map_options;

typedef struct rt_tensor_map_layout {
  uint32_t struct_size;
  int32_t dimensions;    /* of the descriptor, after folding */
  int32_t element_bytes; /* of the descriptor, after widening */
  int32_t copies;        /* boxes in a tile */
  int64_t bytes;         /* that a tile's load brings */
  int64_t shared_bytes;  /* that a tile takes */
  int64_t sizes[5];      /* these two count from the innermost dimension */
  int64_t box[5];
} rt_tensor_map_layout;

/* Checks every rule of TMA, with no GPU. `layout` may be NULL. */
RT_API rt_status rt_tensor_map_derive(const rt_tensor* tensor, const rt_tensor_map_options* options,
                                      rt_tensor_map_layout* layout);

/* ---- Templates of your own. docs/custom-kernels.md describes them. */

enum { RT_MAX_ARGUMENTS = 24 };

typedef struct rt_template rt_template;

typedef struct rt_choice {
  int32_t count;
  const char* const* names;
  const int64_t* values;
} rt_choice;

typedef struct rt_geometry {
  int64_t blocks;
  int64_t shared_bytes;
} rt_geometry;

/* Called on every launch, from the launching thread. Returns NULL, or why it cannot launch. */
typedef const char* (*rt_geometry_function)(void* user, const rt_choice* choice, rt_geometry* geometry);

typedef struct rt_template_spec {
  uint32_t struct_size;
  int32_t space_size;
  const rt_config* space;
  const char* name;
  const char* file;
  const char* gpu_source;
  const char* cpu_source;
  const char* arguments; /* one a line */
  rt_geometry_function geometry;
  void* user;
} rt_template_spec;

/* The template stays registered, and `user` in use, for the life of the process. */
RT_API rt_status rt_template_register(const rt_template_spec* spec, const rt_template** handle);

/* As the `type` of an argument whose `number` points to an rt_lamport_view. */
enum { RT_LAMPORT_VIEW = -1 };

/* A number of some type, a tensor, or a tensor with the options of a map. */
typedef struct rt_argument {
  uint32_t struct_size;
  rt_dtype type;
  const void* number;
  const rt_tensor* tensor;
  const rt_tensor_map_options* map;
} rt_argument;

RT_API rt_status rt_template_launch(const rt_template* handle, const rt_argument* arguments, int32_t count,
                                    const rt_launch* launch);

/* ---- Options, logging and counters. docs/configuration.md describes each option. */

enum { RT_LOG_DEBUG = 1, RT_LOG_INFO = 2, RT_LOG_WARN = 3, RT_LOG_ERROR = 4, RT_LOG_OFF = 5 };

/* A field left at zero keeps its present value. */
typedef struct rt_options {
  uint32_t struct_size;
  int32_t log_level;
  const char* cache_dir;
  int64_t cache_max_mb;
  int32_t cache_trust; /* 1: use a cache folder that other users can write; -1: do not */
  int32_t num_threads;
  const char* cuda_driver_path;
  const char* nvrtc_path;
  const char* hip_runtime_path;
  const char* hiprtc_path;
  const char* llvm_plugin_path;
  const char* tuning_file;
  const char* bundle;
  const char* nccl_path;
} rt_options;

RT_API rt_status rt_configure(const rt_options* options);

/* Sends log lines to `logger` instead of stderr; NULL undoes it. Calls to it never overlap, and none is running once
 * this returns. It must not call back into the library. */
typedef void (*rt_logger)(void* user, int32_t level, const char* message);
RT_API rt_status rt_set_logger(rt_logger logger, void* user);

/* Counts since the process began. */
typedef struct rt_stats {
  uint32_t struct_size;
  uint64_t compiles;
  uint64_t disk_hits;
  uint64_t loads;
  uint64_t launches;
  uint64_t fallbacks;
} rt_stats;

RT_API rt_status rt_get_stats(rt_stats* stats);

/* ---- Problems: a call without its addresses, as text. "transpose_copy dtype=bf16 m=50304 n=768" */

/* Checks a problem and gives its canonical spelling. A `config` such as "block_m=64 num_warps=4", if not NULL,
 * overrides the config fields of the problem. */
RT_API rt_status rt_problem_parse(const char* text, const char* config, char** canonical);

/* Reads a manifest, and gives its problems in canonical spelling, each followed by a newline. With `sized`, it
 * refuses a problem with a size that is left out or zero. */
RT_API rt_status rt_read_manifest(const char* path, int32_t sized, char** problems);

/* ---- A server's life cycle. docs/serving.md and docs/tuning.md describe it. `problems` is a manifest's text. */

/* Called on the caller's thread after each kernel. A non-zero result stops the work, with RT_CANCELLED. */
typedef int32_t (*rt_progress)(void* user, int32_t done, int32_t total, const char* kernel);

typedef struct rt_warm_up_result {
  uint32_t struct_size;
  int32_t kernels;
  int64_t compiled; /* the rest were in memory or on disk */
} rt_warm_up_result;

/* Compiles in parallel, and loads into the current context. `progress` and `result` may be NULL. */
RT_API rt_status rt_warm_up(const char* problems, rt_device device, rt_progress progress, void* user,
                            rt_warm_up_result* result);

/* Writes a bundle into `folder`, or adds to the one there. `targets` is like "sm_90a,gfx942". It needs no GPU. */
RT_API rt_status rt_precompile(const char* problems, const char* targets, const char* folder, rt_progress progress,
                               void* user, rt_warm_up_result* result);

typedef struct rt_tune_result {
  uint32_t struct_size;
  int32_t tried;
  double default_us;
  double best_us;
  char config[256]; /* as text */
} rt_tune_result;

/* Searches for about `seconds` (0: the default), records the winner and loads it. `result` may be NULL. */
RT_API rt_status rt_autotune(const char* problem, rt_device device, double seconds, rt_tune_result* result);

/* Once this returns, nothing compiles, loads or touches the disk until rt_unfreeze. */
RT_API rt_status rt_freeze(void);
RT_API rt_status rt_unfreeze(void);
RT_API int32_t rt_is_frozen(void);

/* A problem for each kernel that this process's calls have asked for, each followed by a newline. */
RT_API rt_status rt_used_problems(char** problems);

/* Checks a manifest's text, and replaces the file at `path` with it, whole or not at all. */
RT_API rt_status rt_write_manifest(const char* path, const char* problems);

/* ---- Reports, as JSON. They are what `rtk` prints; docs/rtk.md lists their fields. */

/* Backends, devices, ops and the cache folder. */
RT_API rt_status rt_report_info(char** json);

/* Runs a problem on random data in the library's own buffers, and times it beside a copy. With `check`, it first
 * compares the result with the op's reference. */
RT_API rt_status rt_report_run(const char* problem, rt_device device, int32_t check, char** json);

/* The kernel that a problem gets on a device ("cuda:0") or an architecture ("sm_90a"). */
RT_API rt_status rt_report_explain(const char* problem, const char* target, char** json);

/* Looks after the disk cache. `action` is "list", "verify", "prune" or "clear". */
RT_API rt_status rt_report_cache(const char* action, char** json);

/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */

#ifdef __cplusplus
}
#endif

#endif
