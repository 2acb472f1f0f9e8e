#include "ops/rows/format/storage.h"

#include <algorithm>

#include "base/text.h"
#include "common/format_names.h"

namespace rtk::rows {
namespace {

using rt::device::scale_tile_groups;
using rt::device::scale_tile_rows;

constexpr i64 least_group = 32;
constexpr i64 max_group = i64{1} << 30;
constexpr int exponents_in_word = 4;

using Types = std::initializer_list<DType>;

/// The first of each list of types is the default.
struct FormatFacts {
  Types q;
  Types scales;
  i64 group;  // 0 if the caller chooses.
};

// In the order of Format.
constexpr FormatFacts formats[] = {
    {{DType::e4m3, DType::e5m2, DType::e4m3fnuz, DType::e5m2fnuz, DType::i8}, {DType::f32, DType::e8m0}, 0},
    {{DType::u8}, {DType::f32}, 0},
    {{DType::e4m3, DType::e5m2, DType::u8}, {DType::e8m0, DType::u8}, 32},
    {{DType::e2m1x2, DType::u8}, {DType::e8m0, DType::u8}, 32},
    {{DType::e2m1x2, DType::u8}, {DType::e4m3, DType::u8}, 16},
};

const FormatFacts& facts_of(Format format) { return formats[static_cast<int>(format)]; }

/// A u8 tensor holds the default type's bytes.
DType meaning_of(DType given, Types types) { return given == DType{} || given == DType::u8 ? *types.begin() : given; }

void check_type(std::string_view who, std::string_view name, DType given, Types types, Format format) {
  if (given == DType{} || std::ranges::find(types, given) != types.end()) return;
  const bool suits_a_format = format == Format::none && (given == DType::u8 || given == DType::e2m1x2);
  refuse(who, ": ", name, " is ", given, format != Format::none ? cat(" and format is ", name_of(format)) : "",
         "; it should be ", types.size() > 1 ? "one of: " : "", join(types),
         suits_a_format ? "; or else give a format" : "");
}

void check_group(std::string_view who, const Storage& storage) {
  const i64 group = storage.group, own = facts_of(storage.format).group;
  if (group == 0 || group == own) return;
  if (own != 0)
    refuse(who, ": group=", group, " contradicts format=", name_of(storage.format), ", whose groups have ", own);
  if (!is_pow2(group) || group < least_group || group > max_group)
    refuse(who, ": group is ", group, "; it should be a power of two from ", least_group, " to ", max_group);
}

void check_scales(std::string_view who, const Storage& storage) {
  const auto& [format, group, layout, q, scales, per_matrix] = storage;
  const bool is_integer = format == Format::int4 || q == DType::i8;
  if (layout != ScaleLayout::strided && (is_integer || (layout == ScaleLayout::packed && format == Format::nvfp4))) {
    refuse(who, ": scale_layout=", name_of(layout), " contradicts ",
           format != Format::none ? cat("format=", name_of(format)) : "a q of i8", ", whose scales are ",
           is_integer ? "f32" : "e4m3");
  }
  const DType needed = layout == ScaleLayout::packed                               ? DType::i32
                       : layout == ScaleLayout::swizzled && format == Format::none ? DType::e8m0
                                                                                   : DType{};
  if (needed != DType{} && scales != DType{} && scales != needed)
    refuse(who, ": scales is ", scales, " and scale_layout is ", name_of(layout), "; it should be ", needed);
  if (q == DType::i8 && scales != DType{} && scales != DType::f32)
    refuse(who, ": scales is ", scales, " and q is i8; it should be f32");
  if (needed == DType{}) check_type(who, "scales", scales, facts_of(format).scales, format);
}

/// Unsigned, so that an absurd shape wraps here and is refused where its bytes are counted.
u64 rows_of(const Dims& x) {
  u64 rows = 1;
  for (int axis = 0; axis < x.size() - 1; ++axis) rows *= static_cast<u64>(x[axis]);
  return rows;
}

rt::TensorLayout contiguous(DType dtype, const Dims& shape) {
  return {dtype, shape, rt::contiguous_strides(shape),
          static_cast<i64>(rows_of(shape)) * shape[shape.size() - 1] * size_of(dtype)};
}

rt::TensorLayout column_major(const Storage& storage, const Dims& shape, i64 row_multiple) {
  const int last = shape.size() - 1;
  const i64 column = round_up(storage.rows_together(shape), row_multiple);
  Dims outer = shape;
  outer[last] = 1;
  if (storage.per_matrix && last > 0) outer[last - 1] = column * shape[last];
  Dims strides = rt::contiguous_strides(outer);
  strides[last] = column;
  const DType type = storage.scales_type();
  return {type, shape, strides, storage.matrices(shape) * column * shape[last] * size_of(type)};
}

void check_shape(std::string_view who, const Storage& storage, const Dims& x) {
  if (x.size() == 0 || std::ranges::min(x) < 0)
    refuse(who, ": the shape is ", x, "; it should be [..., n], with no negative size");
  double volume = 1;  // The limit leaves room for a tile's padding.
  for (const i64 size : x) volume *= static_cast<double>(std::max<i64>(size, 1));
  if (volume > 0x1p50) refuse(who, ": the shape is ", x, "; it should have at most 2^50 elements");
  storage.check(who, x[x.size() - 1]);
}

}  // namespace

void Storage::check(std::string_view who, i64 n) const {
  check_type(who, "q", q, facts_of(format).q, format);
  check_group(who, *this);
  check_scales(who, *this);
  if (const i64 step = row_step(); n >= 0 && (n & (step - 1)) != 0)
    refuse(who, ": a row has ", n, " columns and format is ", name_of(format), "; it should have a multiple of ", step);
}

DType Storage::element() const { return meaning_of(q, facts_of(format).q); }

DType Storage::scale() const {
  if (layout == ScaleLayout::packed || (layout == ScaleLayout::swizzled && format == Format::none)) return DType::e8m0;
  return meaning_of(scales, facts_of(format).scales);
}

i64 Storage::group_size() const { return std::max(group, facts_of(format).group); }
i64 Storage::row_step() const { return std::max<i64>(facts_of(format).group, codes_in_byte()); }

i64 Storage::rows_together(const Dims& x) const {
  return per_matrix && x.size() > 2 ? x[x.size() - 2] : static_cast<i64>(rows_of(x));
}

i64 Storage::matrices(Dims x) const {
  x.resize(x.size() - 1);
  return per_matrix ? static_cast<i64>(rows_of(x)) : 1;
}

Dims Storage::q_shape(Dims x) const {
  x[x.size() - 1] >>= codes_in_byte() - 1;
  return x;
}

Dims Storage::scales_shape(Dims x) const {
  i64& last = x[x.size() - 1];
  const i64 groups = groups_in_row(last);
  if (layout == ScaleLayout::swizzled) {
    const u64 tiles_down = (static_cast<u64>(rows_together(x)) + scale_tile_rows - 1) / scale_tile_rows;
    x.resize(per_matrix ? std::max(x.size() - 1, 1) : 1);
    x[x.size() - 1] =
        static_cast<i64>(tiles_down * scale_tile_rows * static_cast<u64>(round_up(groups, scale_tile_groups)));
    return x;
  }
  last = layout == ScaleLayout::packed ? ceil_div(groups, exponents_in_word) : groups;
  return x;
}

rt::TensorLayout Storage::layout_of_q(std::string_view who, const Dims& x) const {
  check_shape(who, *this, x);
  return contiguous(q != DType{} ? q : element(), q_shape(x));
}

rt::TensorLayout Storage::layout_of_scales(std::string_view who, const Dims& x, Columns columns) const {
  check_shape(who, *this, x);
  const bool is_packed = layout == ScaleLayout::packed;
  if (is_packed && !per_matrix && x.size() > 2 && static_cast<i64>(rows_of(x)) > x[x.size() - 2]) {
    refuse(who, ": the shape is ", x,
           " and scale_layout is packed; set per_matrix for a product of each matrix, or merge the leading axes for "
           "one product of all the rows");
  }
  if (!is_packed && (scales_type() != DType::f32 || group == 0)) return contiguous(scales_type(), scales_shape(x));
  return column_major(*this, scales_shape(x), is_packed || per_matrix || columns == Columns::aligned ? 4 : 1);
}

}  // namespace rtk::rows
