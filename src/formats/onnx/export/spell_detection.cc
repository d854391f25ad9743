// Operators without a lowering that ONNX can express all the same.
#include <algorithm>
#include <cmath>
#include <limits>

#include "formats/onnx/export/spelling.h"
#include "ops/real_tuple.h"

namespace parton::onnx::exporting {
namespace {

// Below, a table is images x rows x columns, and a column is a table that has only one.

Term column_of(Term table, Index index) { return sliced(table, 2, index, index + 1); }
Term side_by_side(const Terms& tables) { return op("Concat", tables, {{"axis", Index{2}}}); }
Term both(Term a, Term b) { return op("And", {a, b}); }
Term exceeds(Term a, double b) { return holds("Less", {like(a, b), a}); }
Term count_rows(Term table) {
  return op_giving(DType::int64, "Shape", {table}, {{"start", Index{1}}, {"end", Index{2}}});
}
Term rows_at(Term table, Term rows) {
  return op("GatherND", {table, rows}, {{"batch_dims", Index{1}}});
}
Term flags_at(Term flags, Term rows) {
  return as_type(rows_at(in_common_type(flags), rows), DType::boolean);
}

// The rows with the largest keys, at most `most` if that is positive. Equals keep their order.
Term best_rows(Term keys, Index most = 0) {
  Draft& draft = *keys.draft;
  const Term all = count_rows(keys);
  const Term count = most > 0 ? op("Min", {all, draft.integers({most})}) : all;
  return draft.add("TopK", {keys, count}, {keys.dtype, DType::int64}, {{"axis", Index{1}}})[1];
}

// The rows that are kept, and after them rows of -1.
Term compacted(Term table, Term is_kept) {
  return rows_at(choose(is_kept, table, like(table, -1)), best_rows(in_common_type(is_kept)));
}

struct Corners {
  static Corners around(Term x, Term y, Term width, Term height) {
    const Term across = width / like(x, 2);
    const Term down = height / like(x, 2);
    return {x - across, y - down, x + across, y + down};
  }
  static Corners in(Term table, Index first, bool centered = false) {
    const Corners v{column_of(table, first), column_of(table, first + 1),
                    column_of(table, first + 2), column_of(table, first + 3)};
    return centered ? around(v.left, v.top, v.right, v.bottom) : v;
  }

  Term width() const { return right - left; }
  Term height() const { return bottom - top; }
  Term x() const { return (left + right) / like(left, 2); }
  Term y() const { return (top + bottom) / like(left, 2); }
  Term table() const { return side_by_side({left, top, right, bottom}); }

  // Intersection over union.
  Term overlap(const Corners& other) const {
    const Corners shared{op("Max", {left, other.left}), op("Max", {top, other.top}),
                         op("Min", {right, other.right}), op("Min", {bottom, other.bottom})};
    const Term meet = op("And", {exceeds(shared.width(), 0), exceeds(shared.height(), 0)});
    const Term area = shared.area();
    const Term share = area / (op("Add", {this->area(), other.area()}) - area);
    return choose(meet, share, like(left, 0));
  }
  Term area() const { return op("Mul", {width(), height()}); }

  Term left;
  Term top;
  Term right;
  Term bottom;
};

// Which of the valid boxes, sorted by score, overlap no earlier survivor too much. Each step of the
// loop finds one survivor in each image. NonMaxSuppression would need a score for every class.
Term survivors(const Corners& boxes, std::optional<Term> categories, Term valid, double threshold,
               bool at_threshold) {
  Draft& draft = *valid.draft;
  const Term table = boxes.table();
  const Term places = reshaped(counted_to(reshaped(count_rows(valid), {})), {1, -1, 1});
  const Term none = both(valid, op("Not", {valid}));
  const BodyIndex body = draft.body([&] {
    draft.loop_counters();
    const Term pending = draft.input("pending", DType::boolean);
    const Term kept = draft.input("kept", DType::boolean);
    const Term first =
        op_giving(DType::int64, "ArgMax", {in_common_type(pending)}, {{"axis", Index{1}}});
    const Term is_first = both(pending, holds("Equal", {places, first}));
    const Term share = Corners::in(rows_at(table, first), 0).overlap(boxes);
    Term loses = holds(at_threshold ? "LessOrEqual" : "Less", {like(share, threshold), share});
    if (categories) loses = both(loses, holds("Equal", {*categories, rows_at(*categories, first)}));
    const Term rest = both(pending, op("Not", {op("Or", {loses, is_first})}));
    const Term any = op("ReduceMax", {in_common_type(rest)}, {{"keepdims", Index{0}}});
    return Terms{as_type(any, DType::boolean), rest, op("Or", {kept, is_first})};
  });
  return draft.add("Loop", {{}, draft.number(1, DType::boolean), valid, none},
                   {DType::boolean, DType::boolean}, {{"body", body}})[1];
}

// As in MXNet, a row with a negative first coordinate stays as it is.
Term in_other_format(Term table, Index first, bool centered) {
  const Corners box = Corners::in(table, first, centered);
  const Term changed =
      centered ? box.table() : side_by_side({box.x(), box.y(), box.width(), box.height()});
  const Term whole = side_by_side({sliced(table, 2, 0, first), changed,
                                   sliced(table, 2, first + 4, std::numeric_limits<Index>::max())});
  return choose(holds("Less", {column_of(table, first), like(table, 0)}), table, whole);
}

Terms write_box_nms(const Site& site) {
  const Operand& x = site[0];
  const auto most = site.get<Index>("topk");
  if (most == 0) return {x};
  const Extents shape{product_of({x.shape.begin(), x.shape.end() - 2}), x.shape.end()[-2],
                      x.shape.back()};
  const Term table = with_shape(x, shape);
  const auto id_column = site.get<Index>("id_index");
  const auto first = site.get<Index>("coord_start");
  const auto format = site.get<std::string>("in_format");

  const Term scores = column_of(table, site.get<Index>("score_index"));
  Term valid = exceeds(scores, site.get<float>("valid_thresh"));
  if (id_column >= 0) {
    const Term background = like(x, site.get<double>("background_id"));
    valid = both(valid, op("Not", {holds("Equal", {column_of(table, id_column), background})}));
  }
  const Term order = best_rows(choose(valid, scores, like(x, -HUGE_VAL)), most);
  Term sorted = rows_at(table, order);
  std::optional<Term> categories;
  if (id_column >= 0 && !site.get<bool>("force_suppress")) {
    categories = as_type(column_of(sorted, id_column), DType::int64);
  }
  const Corners boxes = Corners::in(sorted, first, format == "center");
  const Term is_kept = survivors(boxes, categories, flags_at(valid, order),
                                 site.get<float>("overlap_thresh"), false);
  if (format != site.get<std::string>("out_format")) {
    sorted = in_other_format(sorted, first, format == "center");
  }
  Draft& draft = site.draft;
  const Term missing = op("Sub", {count_rows(table), count_rows(sorted)});
  const Term pads = op("Concat", {draft.integers({0}), missing}, {{"axis", Index{0}}});
  const Term all = op("Pad", {compacted(sorted, is_kept), pads, like(x, -1), draft.integers({1})});
  return {with_shape({all, shape}, x.shape)};
}

Corners decoded_boxes(const Site& site) {
  ops::RealTuple variances{site.get<std::string>("variances")};
  variances.parse("variances", 4);
  const Term offsets = with_shape(site[1], {site[0].shape[0], site[0].shape[2], 4});
  const auto offset = [&](int i) {
    return op("Mul", {column_of(offsets, i), like(offsets, variances[i])});
  };
  const Corners anchors = Corners::in(site[2], 0);
  const Term width = anchors.width();
  const Term height = anchors.height();
  const Term x = op("Add", {anchors.x(), offset(0) * width});
  const Term y = op("Add", {anchors.y(), offset(1) * height});
  const Term new_width = op("Exp", {offset(2)}) * width;
  const Corners moved = Corners::around(x, y, new_width, op("Exp", {offset(3)}) * height);
  if (!site.get<bool>("clip")) return moved;
  return Corners::in(op("Clip", {moved.table(), like(x, 0), like(x, 1)}), 0);
}

Terms write_multibox_detection(const Site& site) {
  constexpr Index end = std::numeric_limits<Index>::max();
  const Term none = like(site[0], -1);
  const Term given = sliced(transposed(site[0], {0, 2, 1}), 2, 1, end);
  const Term scores = choose(exceeds(given, -1), given, none);
  const Term best = reduced("ReduceMax", scores, {2});
  const Term category = op_giving(DType::int64, "ArgMax", {scores}, {{"axis", Index{2}}});
  const Term valid = op(
      "And",
      {exceeds(best, -1), holds("LessOrEqual", {like(best, site.get<float>("threshold")), best})});
  const Term table =
      side_by_side({as_type(category, best.dtype), best, decoded_boxes(site).table()});
  const Term found = compacted(table, valid);
  const auto threshold = site.get<float>("nms_threshold");
  if (!(threshold > 0 && threshold <= 1)) return {found};

  const Term sorted = rows_at(found, best_rows(column_of(found, 1), site.get<Index>("nms_topk")));
  const Term categories = column_of(sorted, 0);
  const Corners boxes = Corners::in(sorted, 2);
  const Term is_kept =
      survivors(boxes, site.get<bool>("force_suppress") ? std::nullopt : std::optional(categories),
                exceeds(categories, -1), threshold, true);
  // MXNet leaves the unsorted rows past nms_topk, without their classes.
  Draft& draft = site.draft;
  const Term rest =
      op("Slice", {found, count_rows(sorted), draft.integers({end}), draft.integers({1})});
  const Term is_class =
      draft.literal(Tensor::from(std::vector{true, false, false, false, false, false}, {6}));
  const Term loses_class = both(is_class, op("Not", {is_kept}));
  return {op("Concat", {choose(loses_class, none, sorted), choose(is_class, none, rest)},
             {{"axis", Index{1}}})};
}

// A region whose image is not in the batch gives zeros. `pool` gets images that are.
Term pooled_regions(const Site& site, FunctionRef<Term(Term images, Term corners)> pool) {
  Draft& draft = site.draft;
  const Term images = as_type(sliced(site[1], 1, 0, 1), DType::int64);
  const Term inside =
      op("Clip", {images, draft.integer(0), (site[0].shape[0] - 1).as_scalar(draft)});
  const Term pooled = pool(inside, sliced(site[1], 1, 1, 5));
  const Term zero = like(pooled, 0);
  return choose(unsqueezed(holds("Equal", {images, inside}), {2, 3}), pooled, zero);
}

Terms write_roi_pooling(const Site& site) {
  return {pooled_regions(site, [&](Term images, Term corners) {
    const Term regions =
        op("Concat", {as_type(images, corners.dtype), corners}, {{"axis", Index{1}}});
    return op("MaxRoiPool", {site[0], regions},
              {{"pooled_shape", site.integers("pooled_size")},
               {"spatial_scale", site.get<float>("spatial_scale")}});
  })};
}

Terms write_roi_align(const Site& site) {
  const Integers size = site.integers("pooled_size");
  const std::string mode = site.get<bool>("aligned") ? "half_pixel" : "output_half_pixel";
  return {pooled_regions(site, [&](Term images, Term corners) {
    return op("RoiAlign", {site[0], corners, reshaped(images, {-1})},
              {{"output_height", size[0]},
               {"output_width", size[1]},
               {"sampling_ratio", std::max<Index>(site.get<Index>("sample_ratio"), 0)},
               {"spatial_scale", site.get<float>("spatial_scale")},
               {"coordinate_transformation_mode", mode}});
  })};
}

Terms write_determinant(const Site& site) {
  const Extents& shape = site[0].shape;
  return {
      with_shape({op("Det", {site[0]}), {shape.begin(), shape.end() - 2}}, site.output_shape(0))};
}

}  // namespace

Spellings detection_spellings() {
  return {
      {"_contrib_box_nms", write_box_nms},
      {"_contrib_MultiBoxDetection", write_multibox_detection,
       [](const Node& node) { return node.input_specs()[0].shape[1] > 1; }},
      {"ROIPooling", write_roi_pooling},
      {"_contrib_ROIAlign", write_roi_align,
       [](const Node& node) { return !node.attrs().get<bool>("position_sensitive"); }},
      {"_linalg_det", write_determinant},
      {"_npi_det", write_determinant},
  };
}

}  // namespace parton::onnx::exporting
