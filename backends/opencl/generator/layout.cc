#include "generator/layout.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace parton::opencl {

Index product_of(std::span<const Index> extents) {
  return std::accumulate(extents.begin(), extents.end(), Index{1}, std::multiplies());
}

Extents dense_strides(const Extents& extents) {
  Extents strides(extents.size());
  std::exclusive_scan(extents.rbegin(), extents.rend(), strides.rbegin(), Index{1},
                      std::multiplies());
  return strides;
}

Layout Layout::dense(Index count) { return strided({count}, {1}); }

Layout Layout::strided(const Extents& extents, const Extents& strides, Index offset) {
  Layout layout{.offset = offset};
  for (std::size_t i = 0; i < extents.size(); ++i) layout.append({extents[i], strides[i]});
  return layout;
}

void Layout::append(Axis axis) {
  if (axis.extent == 1) return;
  if (!axes.empty() && axes.back().stride == axis.extent * axis.stride) {
    axes.back() = {axes.back().extent * axis.extent, axis.stride};
  } else {
    axes.push_back(axis);
  }
}

bool Layout::is_dense() const {
  return offset == 0 && (axes.empty() || (axes.size() == 1 && axes[0].stride == 1));
}

Index Layout::footprint() const {
  Index count = 1;
  for (const Axis& axis : axes) count *= axis.stride == 0 ? 1 : axis.extent;
  return count;
}

std::optional<std::vector<Layout>> Layout::split(const Extents& extents) const {
  std::vector<Layout> parts;
  std::vector<Axis> rest(axes.rbegin(), axes.rend());
  for (Index missing : extents) {
    Layout& part = parts.emplace_back();
    while (missing > 1) {
      Axis& outermost = rest.back();
      const Index taken = std::min(missing, outermost.extent);
      if (missing % taken != 0 || outermost.extent % taken != 0) return std::nullopt;
      missing /= taken;
      outermost.extent /= taken;
      part.append({taken, outermost.stride * outermost.extent});
      if (outermost.extent == 1) rest.pop_back();
    }
  }
  return parts;
}

View View::transposed(const Extents& from, const std::vector<int>& order) {
  View view{from};
  for (const int axis : order) view.axes.push_back({axis, from[axis]});
  return view;
}

View View::broadcast(const Extents& from, const Extents& to) {
  View view{from};
  int source = static_cast<int>(std::ssize(from) - std::ssize(to));
  for (const Index extent : to) {
    view.axes.push_back({source >= 0 && from[source] == extent ? source : repeated, extent});
    ++source;
  }
  return view;
}

std::optional<Layout> View::of(const Layout& layout) const {
  const auto parts = layout.split(from);
  if (!parts) return std::nullopt;
  Layout result{.offset = layout.offset};
  for (const auto& [source, extent, begin, step] : axes) {
    if (source == repeated) {
      result.append({extent, 0});
      continue;
    }
    const std::vector<Layout::Axis>& pieces = (*parts)[source].axes;
    const bool is_whole = extent == from[source] && step == 1;
    if (!is_whole && pieces.size() > 1) return std::nullopt;
    for (const Layout::Axis& piece : pieces) {
      result.offset += begin * piece.stride;
      result.append({is_whole ? piece.extent : extent, piece.stride * step});
    }
  }
  return result;
}

}  // namespace parton::opencl
