#include "core/collective.h"

#include <algorithm>
#include <bit>
#include <optional>

namespace rtk {
namespace {

using rt::device::u16;
using rt::device::Vector;

constexpr int low_bits = 31;  // A word of 32 could equal the sentinel.
constexpr u32 low_mask = (u32{1} << low_bits) - 1;

/// Sizes fit up to 2^46, which is more than any memory holds.
struct Terms {
  u8 fused;
  u8 dtype;
  u8 path;
  u8 buffer;  // The kernel fills it in.
  u32 m_low;
  u32 n_low;
  u16 m_high;
  u16 n_high;
};

/// As "all_reduce of f32[64] by one_shot".
std::string describe(const Vector& sent) {
  const auto terms = std::bit_cast<Terms>(sent);
  const i64 m = i64{terms.m_high} << low_bits | terms.m_low;
  const i64 n = i64{terms.n_high} << low_bits | terms.n_low;
  const auto path = static_cast<Path>(terms.path);
  const char* const way = path == Path::one_shot ? "one_shot" : path == Path::two_shot ? "two_shot" : "NCCL";
  return cat(terms.fused != 0 ? "all_reduce_rmsnorm" : "all_reduce", " of ", static_cast<DType>(terms.dtype),
             terms.fused != 0 ? Dims{m, n} : Dims{n}, " by ", way);
}

/// A kernel may be writing it. As in the protocol, each word is its own flag.
std::optional<std::string> describe_if_written(Vector& shared) {
  Vector sent{};
  std::ranges::transform(shared.word, sent.word, [](u32& word) { return std::atomic_ref(word).load(); });
  if (std::ranges::count(sent.word, rt::device::sentinel) > 0) return std::nullopt;
  return describe(sent);
}

std::string disagreement(const rt::device::LamportView& view, u32 peer) {
  auto& status = *reinterpret_cast<rt::device::LamportStatus*>(view.status);
  const std::optional<std::string> ours = describe_if_written(status.ours);
  const std::optional<std::string> theirs = describe_if_written(status.theirs[peer]);
  if (!ours || !theirs) return cat("ranks ", view.rank, " and ", peer, " made different calls");
  if (*ours == *theirs)
    return cat("ranks ", view.rank, " and ", peer, " launched different numbers of templates before ", *ours);
  return cat("rank ", view.rank, " called ", *ours, ", and rank ", peer, " called ", *theirs);
}

}  // namespace

Vector terms_of(bool fused, DType dtype, i64 m, i64 n, Path path) {
  const auto low = [](i64 size) { return static_cast<u32>(size) & low_mask; };
  const auto high = [](i64 size) { return static_cast<u16>(size >> low_bits & INT16_MAX); };
  return std::bit_cast<Vector>(Terms{static_cast<u8>(fused), static_cast<u8>(dtype), static_cast<u8>(path), 0, low(m),
                                     low(n), high(m), high(n)});
}

void check_status(const rt::device::LamportView& view) {
  const u32 failure = status_of(view);
  if (failure == 0) return;
  if (failure == rt::device::aborted) {
    fail(ErrorKind::cancelled, "communicator: rank ", view.rank,
         " was aborted; results since then may be NaN, and every rank must call reset");
  }
  if (failure == rt::device::nccl_was_replaced) {
    refuse("communicator: rank ", view.rank,
           " replayed a graph whose NCCL calls are from before the last reset; their results "
           "are NaN, so capture it again once every rank has called reset");
  }
  if (failure >= rt::device::disagreed && failure < rt::device::aborted) {
    refuse("communicator: the ranks disagree: ", disagreement(view, failure - rt::device::disagreed),
           "; results from that call on are not valid, and every rank must call reset");
  }
  fail(ErrorKind::timeout, "communicator: rank ", view.rank, " waited ",
       static_cast<float>(static_cast<double>(view.timeout_ns) / 1e9), " s for ",
       failure == rt::device::nccl_timed_out ? "its peers in NCCL" : cat("rank ", failure - rt::device::timed_out),
       "; results since then are NaN, and every rank must call reset");
}

}  // namespace rtk
