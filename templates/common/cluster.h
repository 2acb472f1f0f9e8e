// How the blocks of a cluster share out a tile, and which of them receive it.
#pragma once

#include "common/base.h"

namespace rt::builtin {

struct Share {
  u32 begin;
  u32 end;
};

/// Block `member` of `members` takes these of `count` things, such as the boxes of a tile.
RT_FN constexpr Share partition(u32 count, u32 member, u32 members) {
  return {count * member / members, count * (member + 1) / members};
}

/// A cluster seen as four modes, of which V varies fastest with a block's rank.
struct ClusterLayout {
  enum class Mode : u8 { v, m, n, k };

  u32 size[4];

  RT_FN constexpr u32 stride(Mode mode) const {
    u32 product = 1;
    for (int inner = 0; inner < static_cast<int>(mode); ++inner) product *= size[inner];
    return product;
  }

  RT_FN constexpr u32 coordinate(u32 rank, Mode mode) const {
    return rank / stride(mode) % size[static_cast<int>(mode)];
  }

  /// A bit for each block that differs from block `rank` in no mode but this one.
  RT_FN constexpr u16 multicast_mask(u32 rank, Mode mode) const {
    const u32 first = rank - coordinate(rank, mode) * stride(mode);
    u32 mask = 0;
    for (u32 at = 0; at < size[static_cast<int>(mode)]; ++at) mask |= 1U << (first + at * stride(mode));
    return static_cast<u16>(mask);
  }
};

}  // namespace rt::builtin
