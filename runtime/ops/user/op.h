// A user's template as one more op, so that everything written over the op table serves it too.
#pragma once

#include <memory>

#include "core/op.h"
#include "ops/user/signature.h"

namespace rtk {

struct UserTemplate {
  std::string name;
  std::string file;
  std::string gpu_source;
  std::string cpu_source;
  std::string arguments;
  std::vector<Config> space;
  rt_geometry_function geometry = nullptr;
  void* user = nullptr;
};

/// What a launch passes for an argument, beside its tensor. A Call's `extra` points to an array of them, or is null in
/// a call that the library arranged itself.
struct UserValue {
  u64 bits = 0;
  const void* view = nullptr;
  bool has_map = false;
  TensorMapOptions map;
};

class UserOp : public Op {
 public:
  using Op::Op;

  virtual const std::vector<UserArgument>& arguments() const = 0;
};

std::unique_ptr<UserOp> make_user_op(UserTemplate definition);

}  // namespace rtk
