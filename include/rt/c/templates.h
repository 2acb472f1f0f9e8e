/* Tensor maps, and templates of your own. */
#ifndef RT_C_TEMPLATES_H
#define RT_C_TEMPLATES_H

#include "rt/c/base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Tensor maps. docs/custom-kernels.md describes them. */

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
  int32_t replace; /* if not 0, it takes the name from an earlier template, which is otherwise an error */
} rt_template_spec;

/* The handle stays valid, and `user` in use, for the life of the process, even if another template takes the name. */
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
  const rt_tensor* second_tensor; /* only for rt_op_call */
} rt_argument;

RT_API rt_status rt_template_launch(const rt_template* handle, const rt_argument* arguments, int32_t count,
                                    const rt_launch* launch);

#ifdef __cplusplus
}
#endif

#endif
