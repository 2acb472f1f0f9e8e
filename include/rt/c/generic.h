/* Finding, describing and calling any op by its name: a built-in one, or a template of your own. A binding to another
 * language needs nothing else to offer every op, those of later versions included. */
#ifndef RT_C_GENERIC_H
#define RT_C_GENERIC_H

#include "rt/c/formats.h"
#include "rt/c/templates.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A handle, and all the text that describes it, stay valid for the life of the process. */
typedef struct rt_op rt_op;

/* By its name in problem text: "hadamard", or "user.scale". */
RT_API rt_status rt_op_find(const char* name, const rt_op** op);

/* The built-in ops, and then the templates in the order of their registration. NULL beyond the last. */
RT_API rt_status rt_op_at(int32_t index, const rt_op** op);

/* The op of a recipe, such as "add_residual | rms_norm eps=1e-5 | quantize group=128". Its parameters are its tensors.
 * The same recipe gives the same handle. */
RT_API rt_status rt_op_from_recipe(const char* text, const rt_op** op);

typedef struct rt_op_description {
  uint32_t struct_size;
  int32_t parameter_count;
  const char* name;
  const char* text; /* a recipe in its canonical spelling; for any other op, its name */
} rt_op_description;

RT_API rt_status rt_op_describe(const rt_op* op, rt_op_description* description);

/* What a parameter is, and so what its rt_argument holds. */
enum {
  RT_PARAMETER_TENSOR = 1,        /* `tensor` */
  RT_PARAMETER_VECTORS = 2,       /* up to two: `tensor` and `second_tensor` */
  RT_PARAMETER_TENSOR_MAP = 3,    /* `tensor`, and perhaps `map` */
  RT_PARAMETER_INTEGER = 4,       /* a `number` of type RT_I32 or RT_I64 */
  RT_PARAMETER_FLAG = 5,          /* the same; any value but 0 is true */
  RT_PARAMETER_REAL = 6,          /* a `number` of type RT_F32, or of type RT_F64 that an f32 can stand for */
  RT_PARAMETER_CHOICE = 7,        /* RT_TEXT: one of `choices`; or an integer: its position among them */
  RT_PARAMETER_DTYPE = 8,         /* RT_TEXT: a type's name; or an integer: an rt_dtype */
  RT_PARAMETER_SCALAR = 9,        /* a `number` of just the type `scalar_type` */
  RT_PARAMETER_LAMPORT = 10,      /* RT_LAMPORT_VIEW */
  RT_PARAMETER_COMMUNICATOR = 11, /* RT_COMMUNICATOR */
  RT_PARAMETER_MATRIX = 12        /* RT_MATRIX; or RT_TEXT: its name, which is read again in every call */
};

/* As the `type` of an argument whose `number` points to text, or is the handle of an rt_communicator or of an
 * rt_hadamard_matrix. */
enum { RT_TEXT = -2, RT_COMMUNICATOR = -3, RT_MATRIX = -4 };

/* What an op does to a tensor. An updated one is read and written, and a scratch one is left holding anything. */
enum { RT_READ = 0, RT_WRITTEN = 1, RT_UPDATED = 2, RT_SCRATCH = 3 };

typedef struct rt_parameter {
  uint32_t struct_size;
  int32_t kind;
  const char* name;
  int32_t access;
  int32_t keyword;  /* non-zero: an option, which a language with keywords takes by its name only */
  int32_t optional; /* non-zero: it may be left out, as an argument with nothing set but its struct_size */
  /* An output that is left out may default to an input, which is then written: that one's index, or else -1. */
  int32_t defaults_to;
  double default_value; /* of an optional number or flag; for a choice, its position */
  const char* choices;  /* with a blank between each two; empty if it is no choice */
  rt_dtype scalar_type;
} rt_parameter;

RT_API rt_status rt_op_parameter(const rt_op* op, int32_t index, rt_parameter* parameter);

/* The arguments are in the order of the parameters, and optional ones at the end need not be there. So a caller that
 * knows fewer parameters than a later version has keeps working. Once warm, it allocates nothing. */
RT_API rt_status rt_op_call(const rt_op* op, const rt_argument* arguments, int32_t count, const rt_launch* launch);

/* For a binding that allocates the outputs of a recipe or a row op. `arguments` are those of the call, but for those
 * outputs. `layouts` has an element for each of the `count`, and that of each output which is left out is filled in.
 * Set its `dtype` first to ask for a type other than the default. It comes back as 0 if the call has no such output. */
RT_API rt_status rt_op_output_layouts(const rt_op* op, const rt_argument* arguments, int32_t count,
                                      rt_tensor_layout* layouts);

#ifdef __cplusplus
}
#endif

#endif
