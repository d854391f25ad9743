// What the operators on bounding boxes share.
#pragma once

#include <array>
#include <cmath>
#include <vector>

#include <parton/ops.h>

#include "ops/common.h"

namespace parton::ops {

/// In a lowering `T` is Tensor, with a last axis of extent 1.
template <class T>
struct Box {
  T left;
  T top;
  T right;
  T bottom;

  static Box around(T x, T y, T width, T height) {
    return {x - width / 2, y - height / 2, x + width / 2, y + height / 2};
  }
  /// From its corners, or from its center, width and height.
  static Box read(const T* v, bool centered = false) {
    return centered ? around(v[0], v[1], v[2], v[3]) : Box{v[0], v[1], v[2], v[3]};
  }
  void write(T* v) const { std::ranges::copy(std::array{left, top, right, bottom}, v); }

  T width() const { return right - left; }
  T height() const { return bottom - top; }
  T x() const { return (left + right) / 2; }
  T y() const { return (top + bottom) / 2; }

  /// Shifted by `dx` and `dy` of its sides, which are then multiplied by e^dw and e^dh.
  Box moved(T dx, T dy, T dw, T dh) const {
    using std::exp;
    return around(x() + dx * width(), y() + dy * height(), exp(dw) * width(), exp(dh) * height());
  }

  /// The opposite of moved().
  std::array<T, 4> offsets_to(const Box& other) const {
    using std::log;
    return {(other.x() - x()) / width(), (other.y() - y()) / height(), log(other.width() / width()),
            log(other.height() / height())};
  }

  Box clipped(T most_x, T most_y) const {
    const auto clip = [](T value, T most) { return std::max(T{0}, std::min(most, value)); };
    return {clip(left, most_x), clip(top, most_y), clip(right, most_x), clip(bottom, most_y)};
  }
};

/// Intersection over union.
template <class T>
T overlap(const Box<T>& a, const Box<T>& b) {
  const T width = std::min(a.right, b.right) - std::max(a.left, b.left);
  const T height = std::min(a.bottom, b.bottom) - std::max(a.top, b.top);
  if (!(width > 0 && height > 0)) return 0;
  return width * height / (a.width() * a.height() + b.width() * b.height() - width * height);
}

template <class T>
struct Detection {
  Box<T> box;
  T score;
  Index category;
  Index source;  ///< Its place in the input.
  bool suppressed = false;
};

/// The best first and NaN last; equals keep their order. Keeps at most `most`, if that is positive.
template <class T>
void keep_best(std::vector<Detection<T>>& found, Index most) {
  std::ranges::stable_sort(found, [](const Detection<T>& a, const Detection<T>& b) {
    return a.score > b.score || (std::isnan(b.score) && !std::isnan(a.score));
  });
  if (most > 0 && most < std::ssize(found)) found.resize(most);
}

struct Suppression {
  float threshold;
  bool at_threshold = false;  ///< Whether an overlap that equals it suppresses too.
  bool across_categories = true;
  Index enough = -1;  ///< Once this many have survived, all the rest are suppressed.
};

/// Marks each detection that overlaps an earlier survivor too much.
template <class T>
void suppress(std::vector<Detection<T>>& sorted, const Suppression& rule) {
  std::vector<Detection<T>> kept;
  for (Detection<T>& next : sorted) {
    next.suppressed =
        std::ssize(kept) == rule.enough || std::ranges::any_of(kept, [&](const Detection<T>& best) {
          if (!rule.across_categories && best.category != next.category) return false;
          const T share = overlap(best.box, next.box);
          return rule.at_threshold ? share >= rule.threshold : share > rule.threshold;
        });
    if (!next.suppressed) kept.push_back(next);
  }
}

/// As in MXNet, no gradient passes through it.
template <class Derived>
struct BoxOperator : RealOperator<Derived> {
  Tensors gradient(const GradientArgs& /*args*/) const final { return {}; }
};

}  // namespace parton::ops
