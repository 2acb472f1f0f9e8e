/* Errors, devices, tensors and launch options: what the rest of the C ABI is made of. */
#ifndef RT_C_BASE_H
#define RT_C_BASE_H

#include <stddef.h>
#include <stdint.h>

#define RT_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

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
  RT_F64 = 13,
  RT_E2M1X2 = 14, /* two 4-bit floats in a byte, the even column in its low half */
  RT_E8M0 = 15    /* a power of two: its exponent plus 127, or 255 for NaN */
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

/* What a norm adds to the mean of its squares, unless it is told otherwise. */
#define RT_DEFAULT_EPS 1e-6F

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

#ifdef __cplusplus
}
#endif

#endif
