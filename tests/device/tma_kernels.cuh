// Kernels that use each of the TMA helpers, for tma_test.cpp.
#include "common/tma_descriptor.cuh"

namespace rt::device {

/// Loads the tile at `origin`, writes it to `seen` in row-major order, and stores it through `dst`.
template <typename Spec>
RT_FN void round_trip(const typename Spec::Params& params) {
  const Shared tile{1024};
  const Mbarrier loaded{};
  i32 origin[Spec::rank];
  for (int axis = 0; axis < Spec::rank; ++axis) origin[axis] = params.place[axis];
  if (thread_index() == 0) {
    tma::prefetch(&params.src.descriptor);
    loaded.init(1);
    tma::fence_shared_for_copies();
    loaded.arrive(params.src.tile.bytes());
    tma::Tiles(params.src).load(origin, tile, loaded);
  }
  block_barrier();
  loaded.wait(0);
  const u32 size = params.src.tile.element_bytes;
  const Shared copy = tile + (params.src.tile.shared_bytes() + 1023) / 1024 * 1024;
  for (u32 byte = thread_index(); byte < params.bytes; byte += Spec::threads) {
    i32 index[Spec::rank];
    for (int axis = Spec::rank - 1, rest = byte / size; axis >= 0; rest /= params.place[8 + axis--])
      index[axis] = rest % params.place[8 + axis];
    params.seen[byte] = (tile + params.src.tile.offset(index) + byte % size).template load<u8>();
    (copy + params.dst.tile.offset(index) + byte % size).store(params.seen[byte]);
  }
  tma::fence_shared_for_copies();
  block_barrier();
  if (thread_index() != 0) return;
  tma::Tiles(params.dst).store(origin, copy);
  tma::commit_stores();
  tma::wait_for_stores<0>();
}

/// The blocks along the M mode of a cluster share tile (N coordinate), and each reduces it into its own tile of `dst`.
template <typename Spec>
RT_FN void share_and_reduce(const typename Spec::Params& params) {
  using Mode = ClusterLayout::Mode;
  constexpr ClusterLayout cluster{{1, Spec::sharers, Spec::num_ctas / Spec::sharers, 1}};
  const Shared tile{1024};
  const Mbarrier loaded{};
  const u32 rank = cluster_rank();
  if (thread_index() == 0) {
    loaded.init(1);
    loaded.arrive(params.src.tile.bytes());
  }
  cluster_barrier();
  if (thread_index() == 0) {
    const i32 from = cluster.coordinate(rank, Mode::n) * 32, to = rank * 32;
    tma::Tiles(params.src)
        .load_multicast({from, 0}, tile, loaded, cluster.multicast_mask(rank, Mode::m),
                        cluster.coordinate(rank, Mode::m));
    loaded.wait(0);
    tma::Tiles(params.dst).template reduce<static_cast<tma::Reduce>(Spec::op)>({to, 0}, tile);
    tma::commit_stores();
    tma::wait_for_stores<0>();
  }
  cluster_barrier();
}

/// Contiguous bytes through a ring of three, from a producer to consumers that add 1 to every word.
template <typename Spec>
RT_FN void through_ring(const typename Spec::Params& params) {
  constexpr u32 words = 128;
  const Ring<3> ring{Shared{128}, words * 4, Shared{}};
  if (thread_index() == 0) ring.init(1);
  tma::fence_shared_for_copies();
  block_barrier();
  const auto fetch = [&](u32 step) {
    if (step < params.n / words)
      tma::load_bytes(ring.acquire(step, words * 4), params.src + step * words, words * 4, ring.full(step));
  };
  for (u32 step = 0; step < 3 && thread_index() == 0; ++step) fetch(step);
  for (u32 step = 0; step < params.n / words; ++step) {
    const Shared mine = ring.wait(step) + thread_index() * 4;
    mine.store(mine.load<i32>() + 1);
    tma::fence_shared_for_copies();
    block_barrier();
    if (thread_index() != 0) continue;
    tma::store_bytes(params.dst + step * words, ring.buffer(step), words * 4);
    tma::commit_stores();
    tma::wait_for_store_reads<0>();
    ring.release(step);
    fetch(step + 3);
  }
}

/// One descriptor, rewritten between tiles: tile t is of the (t + 1) x 4 (t + 1) matrix at `src + 64 t`, whose rows are
/// 4 (t + 2) apart. Even tiles edit it in shared memory, and odd ones in global memory.
template <typename Spec>
RT_FN void rewrite(const typename Spec::Params& params) {
  const Shared tile{1024}, draft{128};
  const Mbarrier loaded{};
  auto* const live = reinterpret_cast<Descriptor*>(params.workspace);
  if (thread_index() == 0) loaded.init(1);
  for (u32 t = 0; t < 4; ++t) {
    if (thread_index() == 0) {
      Descriptor* const edited = t % 2 == 0 ? tma::descriptor_at(draft) : live;
      tma::copy_descriptor(edited, params.pattern.descriptor);
      tma::replace_address(edited, params.src + 64 * t);
      tma::replace_shape(edited, {t + 1, 4 * (t + 1)});
      tma::replace_strides(edited, {u64{16} * (t + 2)});
      if (t % 2 == 1) tma::release_descriptors();
    }
    tma::fence_shared_for_copies();
    wave_barrier();
    if (t % 2 == 0) tma::copy_and_release(live, draft);
    if (thread_index() == 0) {
      tma::acquire(live);
      loaded.arrive(params.pattern.tile.bytes());
      tma::Tiles(live, params.pattern.tile).load({0, 0}, tile, loaded);
    }
    loaded.wait(t);
    for (u32 i = thread_index(); i < 64; i += wave_size) params.seen[64 * t + i] = (tile + 4 * i).load<i32>();
    wave_barrier();
  }
}

}  // namespace rt::device
