// A call's tensors and options by their names, for tests that pass them through the public API.
#pragma once

#include <deque>
#include <set>

#include "core/op.h"
#include "ops/rows/matrix/sign_matrix.h"
#include "rt/communicator.h"
#include "rt/matrix.h"

namespace test {

using namespace rtk;

/// It converts to whatever a C or C++ function takes in its place.
struct NamedValue {
  operator const Tensor&() const { return *tensor; }
  operator const rt_tensor*() const { return c_tensor; }
  operator rt::Communicator&() const { return *communicator; }
  operator rt_communicator*() const { return communicator->handle(); }
  operator const rt_hadamard_matrix*() const {
    return field != 0 ? reinterpret_cast<const rt_hadamard_matrix*>(&SignMatrix::numbered(field)) : nullptr;
  }
  rt::HadamardMatrix matrix() const { return rt::HadamardMatrix(static_cast<const rt_hadamard_matrix*>(*this)); }
  operator float() const { return std::bit_cast<float>(static_cast<u32>(field)); }

  template <typename Integer>
    requires std::is_integral_v<Integer> || std::is_enum_v<Integer>
  operator Integer() const {
    return static_cast<Integer>(field);
  }

  const Tensor* tensor = nullptr;
  const rt_tensor* c_tensor = nullptr;
  rt::Communicator* communicator = nullptr;
  i64 field = 0;
};

class NamedValues {
 public:
  explicit NamedValues(const Call& call, rt::Communicator* communicator = nullptr)
      : launch{.config = call.options.config}, call_(call), communicator_(communicator) {}

  /// An operand such as "pre[0]", or else a field, or "communicator".
  NamedValue operator[](const std::string& name);

  /// The names of the op's parameters that were never asked for.
  std::vector<std::string> unread() const;

  const Launch launch;
  const rt::detail::CLaunch c_launch{launch};

 private:
  Call call_;
  rt::Communicator* communicator_;
  std::deque<rt::detail::CTensor> c_tensors_;
  std::set<std::string> read_;
};

/// The names that hold the values of an op's parameters: "pre" has two.
std::vector<std::string> value_names(const Op& op);

/// A call as a binding to another language would make it, knowing only what the C ABI says of the op.
class GenericCall {
 public:
  enum class Style : u8 {
    full,   // Every number is given, at 32 bits.
    brief,  // What has its default is left out. Choices and types go by name, and numbers have 64 bits.
  };

  GenericCall(const std::string& op, NamedValues& values, Style style);

  void operator()() const {
    rt::detail::check(rt_op_call(op_, arguments.data(), static_cast<int>(arguments.size()), launch_));
  }

  std::vector<rt_argument> arguments;

 private:
  rt_argument argument_for(const rt_parameter& parameter, NamedValues& values, Style style);
  rt_argument text(std::string_view text);

  template <typename Number>
  rt_argument number(rt_dtype type, Number value) {
    std::memcpy(&numbers_.emplace_back(), &value, sizeof(value));
    return {sizeof(rt_argument), type, &numbers_.back()};
  }

  const rt_op* op_ = nullptr;
  const rt_launch* launch_;
  std::deque<u64> numbers_;
  std::deque<std::string> texts_;
};

/// What rt_op_parameter says of each.
std::vector<rt_parameter> described_parameters(const rt_op* op);

}  // namespace test
