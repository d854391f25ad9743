// The core convolutions and pools.
#include <algorithm>
#include <limits>

#include "formats/onnx/export/spelling.h"

namespace parton::onnx::exporting {
namespace {

Integers spatial_extents(const Extents& shape) {
  Integers extents;
  for (std::size_t axis = 2; axis < shape.size(); ++axis) extents.push_back(shape[axis].constant());
  return extents;
}

Integers both_margins(const Site& site) {
  Integers pads = site.integers("before");
  for (const Index after : site.integers("after")) pads.push_back(after);
  return pads;
}

// The convolution whose input has the shape `x`, run backwards.
Term convolved_back(Term dy, const Extents& y, Term filters, const Extents& x,
                    Attributes attributes) {
  const auto list = [&](const char* key) { return std::get<Integers>(attributes.at(key)); };
  const Integers window = list("kernel_shape");
  const Integers pads = list("pads");
  Integers unreached;
  for (std::size_t i = 0; i < window.size(); ++i) {
    const Index reach = (window[i] - 1) * list("dilations")[i] + 1;
    const Extent padded = x[i + 2] + pads[i] + pads[i + window.size()];
    unreached.push_back((padded - (y[i + 2] - 1) * list("strides")[i] - reach).constant());
  }
  attributes["output_padding"] = unreached;
  return op("ConvTranspose", {dy, filters}, attributes);
}

Terms write_input_gradient(const Site& site) {
  return {convolved_back(site[0], site[0].shape, site[1], site.extents("shape"),
                         convolution_attributes(site, site[1].shape))};
}

// The channels of a group are the batch of this convolution, and the samples are its channels.
Terms write_filter_gradient(const Site& site) {
  const Operand& x = site[0];
  const Extents filters = site.extents("shape");
  const auto rank = std::ssize(filters);
  Extents grouped = x.shape;
  grouped[1] = site.get<Index>("groups");
  grouped.insert(grouped.begin() + 2, filters[1]);
  Integers outwards = axes_between(0, rank + 1);
  std::swap(outwards[0], outwards[2]);
  Operand images{transposed(with_shape(x, grouped), outwards), grouped};
  std::swap(images.shape[0], images.shape[2]);
  Extents merged = x.shape;
  merged[0] = filters[1];
  merged[1] = grouped[0] * grouped[1];

  Integers swapped = axes_between(0, rank);
  std::swap(swapped[0], swapped[1]);
  Attributes attributes = convolution_attributes(site, site[1].shape);
  std::swap(attributes["strides"], attributes["dilations"]);
  const Term sums =
      op("Conv", {with_shape(images, merged), transposed(site[1], swapped)}, attributes);
  Draft& draft = site.draft;
  return {op("Slice", {transposed(sums, swapped), draft.integers(Integers(rank, 0)),
                       list_of(draft, filters)})};
}

struct PoolWindow {
  explicit PoolWindow(const Site& site)
      : extents(site.integers("window")),
        strides(site.integers("strides")),
        pads(both_margins(site)) {}

  Attributes attributes() const {
    return {{"kernel_shape", extents}, {"strides", strides}, {"pads", pads}};
  }

  // Runtimes refuse a window that lies in the padding.
  bool has_wide_margins() const {
    for (std::size_t i = 0; i < pads.size(); ++i) {
      if (pads[i] >= extents[i % extents.size()]) return true;
    }
    return false;
  }

  Term pooled(std::string_view name, Term x, double padding, Attributes more = {}) const {
    more.merge(attributes());
    if (!has_wide_margins()) return op(name, {x}, more);
    Draft& draft = *x.draft;
    const Term whole = op("Pad", {x, draft.integers(pads), like(x, padding),
                                  draft.integers(axes_between(2, 2 + std::ssize(extents)))});
    more.erase("pads");
    return op(name, {whole}, more);
  }

  Term sums(Term x) const {
    const Term means = pooled("AveragePool", x, 0, {{"count_include_pad", Index{1}}});
    return means * like(x, static_cast<double>(Shape(extents).num_elements()));
  }

  // How many elements of an image of this shape each window has, but at least 1.
  Term counts(Term like_image, Extents shape) const {
    shape[0] = shape[1] = 1;
    const Term rounded = op("Round", {sums(expanded(like(like_image, 1), shape))});
    return op("Max", {rounded, like(like_image, 1)});
  }

  Integers extents;
  Integers strides;
  Integers pads;
};

Terms write_pool(const Site& site) {
  const Operand& x = site[0];
  const auto function = site.get<std::string>("function");
  const Integers pads = both_margins(site);
  if (site.extents("window") == Extents(x.shape.begin() + 2, x.shape.end()) &&
      std::ranges::count(pads, 0) == std::ssize(pads)) {
    if (function == "sum") return {reduced("ReduceSum", x, axes_between(2, std::ssize(x.shape)))};
    return {op(function == "max" ? "GlobalMaxPool" : "GlobalAveragePool", {x})};
  }
  const PoolWindow window(site);
  if (function == "max") {
    return {window.pooled("MaxPool", x,
                          x.dtype == DType::float64 ? std::numeric_limits<double>::lowest()
                                                    : std::numeric_limits<float>::lowest())};
  }
  if (function == "mean" && !window.has_wide_margins()) return {window.pooled("AveragePool", x, 0)};
  const Term sums = window.sums(x);
  return {function == "sum" ? sums : sums / window.counts(x, x.shape)};
}

Terms write_pool_gradient(const Site& site) {
  const Operand& x = site[0];
  const Operand& dy = site[1];
  const auto function = site.get<std::string>("function");
  const PoolWindow window(site);
  if (function == "max") {
    const Term places =
        site.draft.add("MaxPool", {x}, {x.dtype, DType::int64}, window.attributes())[1];
    const Extent count = product_of(x.shape);
    const Term sums =
        op("ScatterElements",
           {expanded(like(x, 0), {count}), reshaped(places, {-1}), reshaped(dy, {-1})},
           {{"reduction", std::string("add")}});
    return {with_shape({sums, {count}}, x.shape)};
  }
  Extents ones{x.shape[1], 1};
  ones.insert(ones.end(), window.extents.begin(), window.extents.end());
  Attributes attributes = window.attributes();
  attributes["dilations"] = Integers(window.extents.size(), 1);
  attributes["group"] = x.shape[1].constant();
  const Term shares = function == "sum" ? Term(dy) : dy / window.counts(x, x.shape);
  return {convolved_back(shares, dy.shape, expanded(like(x, 1), ones), x.shape, attributes)};
}

// MaxPool says where a maximum is only within narrow margins.
bool suits_pool_gradient(const Node& node) {
  const Options& attrs = node.attrs();
  const auto is_narrow = [&](const char* side) {
    return std::ranges::equal(attrs.get<Shape>(side), attrs.get<Shape>("window"), std::less());
  };
  return attrs.get("function", "") != "max" || (is_narrow("before") && is_narrow("after"));
}

}  // namespace

Attributes convolution_attributes(const Site& site, const Extents& filters) {
  return {{"kernel_shape", spatial_extents(filters)},
          {"strides", site.integers("strides")},
          {"dilations", site.integers("dilations")},
          {"pads", both_margins(site)},
          {"group", site.get<Index>("groups")}};
}

Spellings window_spellings() {
  return {
      {"core.convolution",
       [](const Site& site) {
         return Terms{op("Conv", site.terms(), convolution_attributes(site, site[1].shape))};
       }},
      {"core.convolution_input_gradient", write_input_gradient},
      {"core.convolution_filter_gradient", write_filter_gradient},
      {"core.pool", write_pool},
      {"core.pool_gradient", write_pool_gradient, suits_pool_gradient},
  };
}

}  // namespace parton::onnx::exporting
