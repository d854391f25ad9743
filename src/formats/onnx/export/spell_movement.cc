// The core operators that move elements.
#include <algorithm>
#include <limits>

#include "formats/onnx/export/spelling.h"

namespace parton::onnx::exporting {
namespace {

// A position that keeps its distance from the end is a constant when counted from there.
Extent from_nearer_end(const Extent& position, const Extent& extent) {
  const Extent from_end = position - extent;
  if (position.is_constant() || !from_end.is_constant()) return position;
  return from_end.constant() < 0 ? from_end : std::numeric_limits<Index>::max();
}

Terms write_slice(const Site& site) {
  const Operand& x = site[0];
  const Extents begin = site.extents("begin");
  const Extents step = site.extents("step");
  const Extents shape = site.extents("shape");
  Extents starts;
  Extents ends;
  Extents steps;
  Integers axes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Extent& extent = x.shape[axis];
    if (shape[axis] == extent && step[axis] == 1) continue;
    const Extent end = begin[axis] + shape[axis] * step[axis];
    const bool falls = step[axis].at(0) < 0;
    starts.push_back(from_nearer_end(begin[axis], extent));
    // Only a count from the end can name the place before the first.
    ends.push_back(falls ? end - extent : from_nearer_end(end, extent));
    steps.push_back(step[axis]);
    axes.push_back(static_cast<Index>(axis));
  }
  if (axes.empty()) return {x};
  Draft& draft = site.draft;
  return {op("Slice", {x, list_of(draft, starts), list_of(draft, ends), draft.integers(axes),
                       list_of(draft, steps)})};
}

Term with_margins(Term x, Term value, Extents before, const Extents& after) {
  before.insert(before.end(), after.begin(), after.end());
  if (std::ranges::count(before, Extent(0)) == std::ssize(before)) return x;
  return op("Pad", {x, list_of(*x.draft, before), value});
}

// Each element is padded on an axis of its own, which then merges with the one before.
Operand spread_along(const Operand& x, Term value, std::size_t axis, const Extent& between) {
  const auto next = static_cast<Index>(axis) + 1;
  const Extents none(x.shape.size() + 1, 0);
  Extents after = none;
  after[next] = between;
  Operand rows{with_margins(unsqueezed(x, {next}), value, none, after), x.shape};
  rows.shape.insert(rows.shape.begin() + next, between + 1);
  Extents shape = x.shape;
  shape[axis] = shape[axis] * (between + 1);
  const Term merged = with_shape(rows, shape);
  shape[axis] = shape[axis] - between;
  Draft& draft = *x.draft;
  return {op("Slice",
             {merged, draft.integers({0}), shape[axis].as_list(draft), draft.integers({next - 1})}),
          shape};
}

Terms write_pad(const Site& site) {
  Operand x{in_common_type(site[0]), site[0].shape};
  const Term value = in_common_type(site[1]);
  const Extents between = site.extents("between");
  for (std::size_t axis = 0; axis < between.size(); ++axis) {
    if (between[axis] != 0) x = spread_along(x, value, axis, between[axis]);
  }
  return {as_type(with_margins(x, value, site.extents("before"), site.extents("after")),
                  site[0].dtype)};
}

Term clamped_indices(Term indices, const Extent& extent) {
  Draft& draft = *indices.draft;
  if (const Tensor known = draft.literal_of(indices); known.defined()) {
    const Index count = std::ranges::min(extent.values());
    const auto is_inside = [&](Index index) { return index >= 0 && index < count; };
    if (extent.is_constant() && std::ranges::all_of(known.to_vector<Index>(), is_inside)) {
      return indices;
    }
  }
  return op("Clip", {indices, draft.integer(0), (extent - 1).as_scalar(draft)});
}

Terms write_gather(const Site& site) {
  const auto axis = site.get<Index>("axis");
  return {op("Gather", {site[0], clamped_indices(site[1], site[0].shape[axis])}, {{"axis", axis}})};
}

Terms write_scatter(const Site& site) {
  Draft& draft = site.draft;
  const Operand& x = site[0];
  const auto axis = site.get<Index>("axis");
  const Extent count = product_of(site[1].shape);
  const Operand places{clamped_indices(site[1], x.shape[axis]), site[1].shape};
  Extents shape = x.shape;
  shape[axis] = count;
  const Term updates = with_shape(site[2], shape);
  const auto along_axis = [&](const Operand& line) {
    Extents column(shape.size(), 1);
    column[axis] = product_of(line.shape);
    return with_shape(line, column);
  };
  if (site.get<std::string>("combine") == "add") {
    const Term sums =
        op("ScatterElements",
           {in_common_type(x), expanded(along_axis(places), shape), in_common_type(updates)},
           {{"axis", axis}, {"reduction", std::string("add")}});
    return {as_type(sums, x.dtype)};
  }
  // ONNX does not say which of equal indices wins. So each place finds its last update.
  const Term last = op("ScatterElements",
                       {expanded(draft.integer(-1), {x.shape[axis]}), with_shape(places, {count}),
                        counted_to(count.as_scalar(draft))},
                       {{"reduction", std::string("max")}});
  const Term is_kept = along_axis({holds("Less", {last, draft.integer(0)}), {x.shape[axis]}});
  return {choose(is_kept, x, op("Gather", {updates, last}, {{"axis", axis}}))};
}

}  // namespace

Spellings movement_spellings() {
  return {
      {"core.reshape",
       [](const Site& site) { return Terms{with_shape(site[0], site.extents("shape"))}; }},
      {"core.transpose",
       [](const Site& site) { return Terms{transposed(site[0], site.integers("axes"))}; }},
      {"core.broadcast",
       [](const Site& site) { return Terms{expanded(site[0], site.extents("shape"))}; }},
      {"core.slice", write_slice},
      {"core.concatenate",
       [](const Site& site) {
         return Terms{op("Concat", site.terms(), {{"axis", site.get<Index>("axis")}})};
       }},
      {"core.pad", write_pad},
      {"core.gather", write_gather},
      {"core.scatter", write_scatter},
  };
}

}  // namespace parton::onnx::exporting
