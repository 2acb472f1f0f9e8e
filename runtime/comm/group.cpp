#include "comm/group.h"

#include <array>

#include "base/text.h"

namespace rtk {

std::optional<Error> Group::attempt(const std::function<void()>& step) const {
  struct Outcome {
    ErrorKind kind;
    std::array<char, 380> message;
  } mine{};
  try {
    step();
  } catch (const std::exception& error) {
    const auto* const ours = dynamic_cast<const Error*>(&error);
    mine.kind = ours != nullptr ? ours->kind() : ErrorKind::internal;
    std::string_view(error.what()).copy(mine.message.data(), mine.message.size() - 1);
  }
  for (int rank = 0; const Outcome& outcome : gather(mine)) {
    if (outcome.kind != ErrorKind{})
      return Error(outcome.kind, cat("communicator: on rank ", rank, ": ", outcome.message.data()));
    ++rank;
  }
  return std::nullopt;
}

void Group::together(const std::function<void()>& step) const {
  if (const std::optional<Error> error = attempt(step)) throw Error(*error);
}

}  // namespace rtk
