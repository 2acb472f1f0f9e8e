// An exchange between ranks with no barrier: the data is its own flag. docs/collectives.md explains why it is safe.
//
// It comes after common/gpu.cuh or common/cpu.h. In a kernel, every thread makes a Lamport, and then the grid:
//
//   refills what the previous call dirtied      refill(thread, threads)
//   sends, and receives from every peer         send(...), receive(...)
//   arrives, once each block has its Lamport    last = arrive(blocks or clusters)
//   and the last to arrive rotates              rotate(...)
//
// Such a kernel's struct declares `static constexpr bool polls = true`, and all its blocks must be resident together.
#pragma once

#include "common/lamport_layout.h"

namespace rt::builtin {

/// Makes every -0.0 a +0.0, by its bits, so that no word is the sentinel. Subnormals are left alone.
template <typename T>
RT_FN Vector without_negative_zero(Vector vector) {
  static_assert(is_same<T, f16> || is_same<T, bf16> || is_same<T, f32>, "other types can equal the sentinel");
#pragma unroll
  for (u32& word : vector.word) {
    if (sizeof(T) == 2 && (word & 0xffff) == 0x8000) word &= 0xffff0000;
    if (sizeof(T) == 2 ? word >> 16 == 0x8000 : word == sentinel) word &= ~sentinel;
  }
  return vector;
}

RT_FN bool has_arrived(const Vector& vector) {
  return vector.word[0] != sentinel && vector.word[1] != sentinel && vector.word[2] != sentinel &&
         vector.word[3] != sentinel;
}

class Lamport {
 public:
  /// Reads the flags. This call cuts its buffer into `stages` equal stages; with none, it takes no part.
  RT_FN Lamport(const LamportView& view, u32 stages) : view_(view), stages_(stages) {
    if (view.world == 0 || stages == 0) return;
    const auto head = load_fresh(reinterpret_cast<const Vector*>(flags()));
    current_ = head.word[0];
    dirty_stages_ = head.word[1];
    failed_ = head.word[2] != 0;
    terms_turn_ = head.word[3];
#pragma unroll
    for (int pair = 0; pair < max_stages; pair += 2) {
      const Vector two = load_fresh(reinterpret_cast<const Vector*>(flags()->dirty_vectors + pair));
      dirty_vectors_[pair] = element_of<u64>(two, 0);
      dirty_vectors_[pair + 1] = element_of<u64>(two, 1);
    }
  }

  /// Once this is so, nothing more is sent or refilled, and nothing arrives.
  RT_FN bool failed() const { return failed_; }

  /// Thread `thread` of `threads` does its share.
  RT_FN void refill(u64 thread, u64 threads) const {
    if (failed_) return;
#pragma unroll
    for (u32 stage = 0; stage < max_stages; ++stage) {
      if (stage >= dirty_stages_) break;
      Vector* const dirty = place(view_.rank, (current_ + lamport_buffers - 1) % lamport_buffers, stage, dirty_stages_);
      for (u64 at = thread; at < dirty_vectors_[stage]; at += threads) store_to_peer(dirty + at, sentinels());
    }
  }

  /// `vector` has no -0.0.
  RT_FN void send(u32 peer, u32 stage, u64 index, const Vector& vector) const {
    if (!failed_) store_to_peer(place(peer, current_, stage, stages_) + index, vector);
  }

  /// Waits for `count` Vectors that are `step` apart, which came from ranks `first_sender` onwards. Returns false, and
  /// raises the error, if they do not come in time.
  template <int most>
  RT_FN bool receive(u32 stage, u64 index, u64 step, u32 count, u32 first_sender, Vector (&vectors)[most]) {
    return poll(place(view_.rank, current_, stage, stages_) + index, step, count, first_sender, vectors);
  }

  /// Tells a peer which call this rank is making. `terms` has no sentinel, and the last byte of its first word is 0.
  /// For each peer and for this rank itself, one thread does this, passes a barrier with the others, and confirms.
  RT_FN void announce(u32 peer, const Vector& terms) const {
    if (!failed_ && peer != view_.rank)
      store_to_peer(&view_.memory[peer]->terms[terms_turn_][view_.rank], dated(terms));
  }

  /// Waits for the peer's terms, and raises the error if they are not this rank's.
  RT_FN void confirm(u32 peer, const Vector& terms) {
    if (peer == view_.rank) {
      flags()->terms_turn = terms_turn_ ^ 1;
      return;
    }
    Vector* const slot = &flags()->terms[terms_turn_][peer];
    Vector theirs[1];
    if (!poll(slot, 0, 1, peer, theirs)) return;
    store_to_peer(slot, sentinels());
    const Vector ours = dated(terms);
    u32 difference = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) difference |= ours.word[i] ^ theirs[0].word[i];
    if (difference == 0) return;
    LamportStatus* const status = reinterpret_cast<LamportStatus*>(view_.status);
    store_to_peer(&status->ours, ours);
    store_to_peer(&status->theirs[peer], theirs[0]);
    give_up(disagreed + peer);
  }

  /// By one thread for each of `parties` blocks or clusters, after a barrier that follows the making of all their
  /// Lamports. Returns true to the last, which must `rotate` before the kernel ends.
  RT_FN bool arrive(u32 parties) const {
    return !failed_ && platform::count_arrival(&flags()->arrivals) == parties - 1;
  }

  /// `used[stage]` Vectors of each stage have been or will be written by this call, on this rank.
  RT_FN void rotate(const u64 (&used)[max_stages]) const {
    LamportFlags& next = *flags();
    if (failed_) return;
#pragma unroll
    for (int stage = 0; stage < max_stages; ++stage) next.dirty_vectors[stage] = used[stage];
    next.current = (current_ + 1) % lamport_buffers;
    next.dirty_stages = stages_;
    next.arrivals = 0;
  }

 private:
  /// A GPU takes a microsecond or two to read host memory, so only a wait that is this long looks there for an abort.
  static constexpr u64 long_wait_ns = 1000000;

  RT_FN static Vector sentinels() { return {{sentinel, sentinel, sentinel, sentinel}}; }
  RT_FN static Vector load_fresh(const Vector* from) { return platform::load_relaxed(from); }
  RT_FN static void store_to_peer(Vector* to, const Vector& vector) { platform::store_relaxed(to, vector); }

  RT_FN LamportFlags* flags() const { return view_.memory[view_.rank]; }

  RT_FN Vector* place(u32 rank, u32 buffer, u32 stage, u32 stages) const {
    const u64 stage_vectors = stages == 3 ? view_.buffer_vectors / 3 : view_.buffer_vectors >> stages / 2;
    return reinterpret_cast<Vector*>(view_.memory[rank] + 1) + buffer * view_.buffer_vectors + stage * stage_vectors;
  }

  /// Ranks that make the same call must also be at the same buffer, so its number goes with the terms.
  RT_FN Vector dated(Vector terms) const {
    terms.word[0] |= current_ << 24;
    return terms;
  }

  template <int most>
  RT_FN bool poll(const Vector* from, u64 step, u32 count, u32 first_sender, Vector (&vectors)[most]) {
    u64 start = 0;
    for (u32 polls = 1; !failed_; ++polls) {
      u32 missing = 0;
      // One pointer walks there and back. An address for each sender would take 16 registers, and the norm would spill.
#pragma unroll
      for (u32 k = 0; k < most; ++k, from += step) {
        if (k < count) vectors[k] = load_fresh(from);
      }
      from -= most * step;
      // The tests leave by a branch. With a predicate on each, ptxas waits for one load before it issues the next.
#pragma unroll
      for (u32 k = 0; k < most; ++k) {
        if (k >= count) break;
        if (!has_arrived(vectors[k])) missing = timed_out + first_sender + k;
      }
      if (missing == 0) return true;
      platform::pause(polls);
      if (polls % 64 != 0) continue;
      const u64 now = platform::nanoseconds();
      if (start == 0) start = now;
      failed_ = load_fresh(reinterpret_cast<const Vector*>(flags())).word[2] != 0;
      u32 failure = now - start > long_wait_ns ? *static_cast<volatile u32*>(view_.status) : 0;
      if (failure == 0 && now - start > view_.timeout_ns) failure = missing;
      if (failure != 0 && !failed_) give_up(failure);
    }
    return false;
  }

  RT_FN void give_up(u32 failure) {
    failed_ = true;
    *static_cast<volatile u32*>(view_.status) = failure;
    *static_cast<volatile u32*>(&flags()->failed) = 1;
  }

  const LamportView& view_;
  u32 stages_;
  u32 current_ = 0;
  u32 dirty_stages_ = 0;
  u32 terms_turn_ = 0;
  u64 dirty_vectors_[max_stages] = {};
  bool failed_ = false;
};

}  // namespace rt::builtin
