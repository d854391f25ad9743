// The extents and element type of a tensor.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <span>
#include <string>

#include <parton/dtype.h>

namespace parton {

/// An extent of 0 is empty; -1 is not known yet. Readers of older files translate their 0.
/// Attributes that are tuples of integers, such as strides and axes, use this type too.
class PARTON_API Shape {
 public:
  static constexpr int max_rank = 12;

  /// A scalar: rank 0, one element.
  Shape() = default;
  /// These throw for more than max_rank extents, as push_back() does.
  Shape(std::initializer_list<std::int64_t> extents);
  explicit Shape(std::span<const std::int64_t> extents);

  /// `rank` axes of one extent.
  static Shape filled(int rank, std::int64_t extent);
  /// A shape of which not even the rank is known. Its rank() is -1.
  static Shape unknown();

  int rank() const { return rank_; }
  /// Whether the rank and every extent are known.
  bool is_known() const;
  /// Throws if the shape is not known, or if the count would overflow.
  std::int64_t num_elements() const;

  /// Negative axes count from the end. Throws for an axis that the shape does not have.
  std::int64_t operator[](int axis) const { return extents_[index_of(axis)]; }
  std::int64_t& operator[](int axis) { return extents_[index_of(axis)]; }
  /// `axis` as an index from 0, under the rules of operator[].
  int index_of(int axis) const {
    if (axis < -rank_ || axis >= rank_) throw_bad_axis(axis);
    return axis < 0 ? axis + rank_ : axis;
  }

  /// The axes from `first` up to `last`, or to the end.
  Shape slice(int first, int last = max_rank) const;
  void push_back(std::int64_t extent);

  const std::int64_t* begin() const { return extents_.data(); }
  const std::int64_t* end() const { return extents_.data() + (rank_ < 0 ? 0 : rank_); }

  bool operator==(const Shape& other) const = default;

 private:
  [[noreturn]] void throw_bad_axis(int axis) const;

  int rank_ = 0;
  std::array<std::int64_t, max_rank> extents_{};  // Zero beyond the rank.
};

/// All that is known about a tensor before it has values.
struct PARTON_API TensorSpec {
  Shape shape{};
  DType dtype = DType::float32;

  /// Throws if the shape is not known, or if the size would overflow.
  std::size_t num_bytes() const;
  bool operator==(const TensorSpec& other) const = default;
};

/// As MXNet and Python write it: "(2, 3)", "(5,)", "()", or "None" for an unknown rank.
PARTON_API std::string to_string(const Shape& shape);
/// Such as "float32 (2, 3)".
PARTON_API std::string to_string(const TensorSpec& spec);
PARTON_API std::ostream& operator<<(std::ostream& out, const Shape& shape);
PARTON_API std::ostream& operator<<(std::ostream& out, const TensorSpec& spec);

/// The step in elements along each axis of a dense row-major tensor.
PARTON_API Shape row_major_strides(const Shape& shape);

}  // namespace parton
