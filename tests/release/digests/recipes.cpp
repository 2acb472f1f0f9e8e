// A recipe's case has its text, with a tilde for each blank, and two or three fields for each tensor that it is given:
//
//     recipe text=gather x=bf16 x.shape=9,64 rows=i32 rows.shape=4 rows.below=9 out=bf16 out.shape=4,64
#include <algorithm>
#include <sstream>
#include <utility>

#include "operands.h"
#include "rows.h"

namespace digests {
namespace {

constexpr std::size_t most_tensors = 16;

/// Every fifth is negative, and the others are distinct as long as 7 does not divide `limit`.
Tensor indices(Case& call, const rt::Dims& shape, std::int64_t limit) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  std::vector<std::int32_t> values(count);
  for (std::int64_t at = 0; at < count; ++at) values[at] = at % 5 == 4 ? -1 : static_cast<int>((at * 7 + 3) % limit);
  return call.holding(DType::i32, shape, std::as_bytes(std::span(values)));
}

Tensor tensor_of(Case& call, const std::string& name) {
  rt::Dims shape;
  std::istringstream sizes(call.text(name + ".shape"));
  for (std::string size; std::getline(sizes, size, ',');) {
    shape.resize(shape.size() + 1);
    shape[shape.size() - 1] = std::stoll(size);
  }
  if (const std::int64_t limit = call.integer(name + ".below")) return indices(call, shape, limit);
  const bool is_data = name == "x" || name.ends_with(".x") || name == "logits";
  return is_data ? call.data(call.dtype(name), shape) : call.factors(call.dtype(name), shape);
}

}  // namespace

void recipe(Case& call) {
  std::string text = call.text("text");
  std::ranges::replace(text, '~', ' ');
  const rt::Recipe step(text);

  // A call's list has a fixed length, so it begins with tensors that are left out.
  std::vector<std::pair<std::string, Tensor>> given;
  std::vector<std::string_view> names = step.tensors();
  std::ranges::sort(names);
  for (const std::string_view name : names) {
    if (const std::string own(name); !call.text(own).empty()) given.emplace_back(own, tensor_of(call, own));
  }
  given.insert(given.begin(), most_tensors - given.size(), {std::string(names.front()), Tensor{}});
  [&]<std::size_t... at>(std::index_sequence<at...>) {
    step({{given.at(at).first, given.at(at).second}...});
  }(std::make_index_sequence<most_tensors>());
}

}  // namespace digests
