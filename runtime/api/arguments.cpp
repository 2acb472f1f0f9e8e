#include "api/arguments.h"

#include "api/process.h"
#include "comm/communicator.h"
#include "ops/rows/matrix/sign_matrix.h"

namespace rtk {

using Kind = Parameter::Kind;

Arguments::Arguments(const Op& op, const rt_launch* launch, Outputs outputs)
    : op_(op),
      outputs_(outputs),
      launch_(read_launch(launch)),
      call_{op.defaults(), Operands(op.operands.size())},
      next_(op.parameters().begin()) {
  call_.options.config = launch_.config;
}

void Arguments::add(const rt_tensor* tensor) {
  const Parameter& parameter = take();
  read_tensor(tensor, parameter.name, call_.tensors[parameter.position]);
}

void Arguments::add(const rt_tensor* const (&vectors)[2]) {
  int at = take().position;
  for (const rt_tensor* vector : vectors) {
    if (vector == nullptr) continue;  // So a vector that is alone comes first.
    read_tensor(vector, op_.operands[at].name, call_.tensors[at]);
    ++at;
  }
}

void Arguments::add(i64 integer) {
  const Parameter& parameter = take();
  const Field& field = op_.fields[parameter.position];
  if (parameter.kind == Kind::choice && (integer < 0 || integer >= std::ssize(field.choices))) {
    op_.refuse(parameter.name, " is ", integer, "; it should be ", join(field.choices.first(field.choices.size() - 1)),
               " or ", field.choices.back());
  }
  if (parameter.kind == Kind::dtype && (integer != static_cast<u8>(integer)))
    op_.refuse(parameter.name, " is ", integer, ", which is not an element type");
  if (parameter.kind == Kind::integer && (integer < 0 || integer > INT32_MAX))
    op_.refuse(parameter.name, " is ", integer, "; ", parameter.name, " should be from 0 to ", INT32_MAX);
  if ((parameter.kind == Kind::integer || parameter.kind == Kind::dtype) && parameter.optional && integer == 0) return;
  call_.options[parameter.position] = parameter.kind == Kind::flag && integer != 0 ? 1 : integer;
}

void Arguments::add(const rt_hadamard_matrix* matrix) {
  call_.options[take().position] = matrix != nullptr ? from_handle(matrix).id : 0;
}

void Arguments::add(const rt_communicator* communicator) {
  take();
  communicator_ = non_null(communicator, "the communicator");
}

void Arguments::leave_out() {
  const Parameter& parameter = take();
  const bool is_output = parameter.is_operand() && op_.operands[parameter.position].is_written();
  if (!parameter.optional && !(is_output && outputs_ == Outputs::may_be_missing))
    op_.refuse(parameter.name, " is missing");
}

void Arguments::run(const void* extra) {
  while (next_ != op_.parameters().end()) leave_out();
  for (int at = 0; const Operand& operand : op_.operands) {
    Tensor& tensor = call_.tensors[at++];
    if (operand.defaults_to_input && !tensor.given()) tensor = call_.tensors[operand.in_place_with];
  }
  call_.extra = extra;
  op_.check_spelt_out(call_);
  if (communicator_ != nullptr) {
    from_handle(communicator_).run(call_, launch_);
  } else {
    engine().run(call_, launch_);
  }
}

}  // namespace rtk
