/* The process-wide runtime: options, problems, warm-up, tuning and reports. */
#ifndef RT_C_RUNTIME_H
#define RT_C_RUNTIME_H

#include "rt/c/base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Options, logging and counters. docs/runtime.md describes each option. */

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
  int32_t background_compile; /* 1: on, as it is at first; -1: off */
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
  uint64_t bad_indices;
  uint64_t refusals;
  uint64_t stalls;
  double stall_seconds;
  uint64_t stand_ins;
} rt_stats;

RT_API rt_status rt_get_stats(rt_stats* stats);

/* The manifest lines of the calls that `fallbacks` counts, each followed by a newline. */
RT_API rt_status rt_get_fallbacks(char** problems);

/* ---- Problems: a call without its addresses, as text. "transpose_copy dtype=bf16 m=50304 n=768" */

/* Checks a problem and gives its canonical spelling. A `config` such as "block_m=64 num_warps=4", if not NULL,
 * overrides the config fields of the problem. */
RT_API rt_status rt_problem_parse(const char* text, const char* config, char** canonical);

/* What a line is timed on, each followed by a newline: a problem for each of `count` token counts if the line's is
 * open, and otherwise itself. With a count of 0, they go from 1 to 8192. A line that leaves out another size is
 * refused. */
RT_API rt_status rt_problem_at_token_counts(const char* line, const int64_t* tokens, int32_t count, char** problems);

typedef struct rt_manifest_options {
  uint32_t struct_size;
  int32_t sized;       /* refuse a problem with a size that is left out or zero */
  char** unregistered; /* if not NULL, takes the lines of templates that are not registered, which are then no error */
} rt_manifest_options;

/* Reads a manifest, and gives its problems in canonical spelling, each followed by a newline. `options` may be NULL. */
RT_API rt_status rt_read_manifest(const char* path, const rt_manifest_options* options, char** problems);

/* ---- A server's life cycle. docs/serving.md and docs/serving.md describe it. `problems` is a manifest's text. */

typedef struct rt_progress {
  uint32_t struct_size;
  int32_t done;
  int32_t total;
  const char* kernel;
} rt_progress;

typedef struct rt_warm_up_options {
  uint32_t struct_size;
  /* Called on the caller's thread after each kernel. A non-zero result stops the work, with RT_CANCELLED. */
  int32_t (*progress)(void* user, const rt_progress* progress);
  void* user;
} rt_warm_up_options;

typedef struct rt_warm_up_result {
  uint32_t struct_size;
  int32_t kernels;
  int64_t compiled;        /* the rest were in memory or on disk */
  char cache_problem[512]; /* why the disk cache could not keep them for the next start; empty if it could */
} rt_warm_up_result;

/* Compiles in parallel, and loads into the current context. `options` and `result` may be NULL. */
RT_API rt_status rt_warm_up(const char* problems, rt_device device, const rt_warm_up_options* options,
                            rt_warm_up_result* result);

/* Writes a bundle into `folder`, or adds to the one there. `targets` is like "sm_90a,gfx942". It needs no GPU. */
RT_API rt_status rt_precompile(const char* problems, const char* targets, const char* folder,
                               const rt_warm_up_options* options, rt_warm_up_result* result);

typedef struct rt_tune_result {
  uint32_t struct_size;
  int32_t tried;
  double default_us; /* 0 if the default was skipped */
  double best_us;
  char config[256];        /* as text */
  int32_t skipped;         /* configs that did not fit, did not compile or gave a wrong result */
  char skip_reasons[2048]; /* "<config>: <why>" and a newline for each, as far as there is room */
} rt_tune_result;

typedef struct rt_tune_options {
  uint32_t struct_size;
  double seconds; /* the budget for each line */
  /* Called on the caller's thread between the search's steps: a compile, a check, or about 0.1 s of timing. `done` and
   * `total` are milliseconds of the whole budget. A non-zero result stops the work, with RT_CANCELLED. The problems
   * that were finished keep their records. */
  int32_t (*progress)(void* user, const rt_progress* progress);
  void* user;
  /* Called likewise for each problem, once its result is recorded. */
  int32_t (*finished)(void* user, const char* problem, const rt_tune_result* result);
  const int64_t* tokens; /* as for rt_problem_at_token_counts */
  int32_t token_count;
} rt_tune_options;

/* Finds the problem's fastest config and loads it. It is recorded unless the problem has config fields. An open token
 * count is tuned at each of `tokens`, and `result` is the last one's. `options` and `result` may be NULL. */
RT_API rt_status rt_autotune(const char* problem, rt_device device, const rt_tune_options* options,
                             rt_tune_result* result);

/* The same for each line of a manifest. A line that cannot be timed is no error: its result has tried nothing, and says
 * why in `skip_reasons`. */
RT_API rt_status rt_autotune_all(const char* problems, rt_device device, const rt_tune_options* options);

/* Loads the kernels that calls have asked for. Once this returns, nothing compiles, loads or touches the disk until
 * rt_unfreeze. */
RT_API rt_status rt_freeze(void);
RT_API rt_status rt_unfreeze(void);
RT_API int32_t rt_is_frozen(void);

/* The manifest that would have warmed up this process's calls, with their token counts left open. */
RT_API rt_status rt_used_problems(char** problems);

/* Checks a manifest's text, and replaces the file at `path` with it, whole or not at all. */
RT_API rt_status rt_write_manifest(const char* path, const char* problems);

/* ---- Reports, as JSON. They are what `rtk` prints; docs/runtime.md lists their fields. */

/* Backends, devices, ops and the cache folder. */
RT_API rt_status rt_report_info(char** json);

/* Runs a problem on random data in the library's own buffers, and times it beside a copy. With `check`, it first
 * compares the result with the op's reference. */
RT_API rt_status rt_report_run(const char* problem, rt_device device, int32_t check, char** json);

/* The kernel that a problem gets on a device ("cuda:0") or an architecture ("sm_90a"). */
RT_API rt_status rt_report_explain(const char* problem, const char* target, char** json);

/* What a bundle holds, and what it lacks for the lines of `problems` on `targets`. NULL stands for the bundle's own. */
RT_API rt_status rt_report_bundle(const char* folder, const char* problems, const char* targets, char** json);

/* Looks after the disk cache. `action` is "list", "verify", "prune" or "clear". */
RT_API rt_status rt_report_cache(const char* action, char** json);

#ifdef __cplusplus
}
#endif

#endif
