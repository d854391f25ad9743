// Matching anchors with the boxes that a detector is trained to find.
#include "ops/contrib/boxes.h"
#include "ops/indices.h"
#include "ops/real_tuple.h"

namespace parton::ops {
namespace {

// For each anchor: the offsets to its box, a mask for those, and its class, where 0 is the
// background. A row of the labels is a class and corners, and a class of -1 ends them.
struct MultiBoxTarget final : BoxOperator<MultiBoxTarget> {
  float overlap_threshold = 0.5F;
  float ignore_label = -1;
  float negative_mining_ratio = -1;
  float negative_mining_thresh = 0.5F;
  Index minimum_negative_samples = 0;
  RealTuple variances{"(0.1, 0.1, 0.2, 0.2)"};

  template <class T>
  struct Match {
    const T* label = nullptr;
    T overlap = -1;
    bool is_positive = false;
  };

  void fields(Fields& fields) override {
    fields.optional("overlap_threshold", overlap_threshold);
    fields.optional("ignore_label", ignore_label);
    fields.optional("negative_mining_ratio", negative_mining_ratio);
    fields.optional("negative_mining_thresh", negative_mining_thresh);
    fields.optional("minimum_negative_samples", minimum_negative_samples);
    fields.optional("variances", variances.text);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    variances.parse("variances", 4);
    require(negative_mining_ratio <= 0 || negative_mining_thresh > 0,
            "'negative_mining_thresh' is {}, but must be positive", negative_mining_thresh);
  }

  int num_outputs() const override { return 3; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const auto [scores, dtype] = require_real(inputs[2]);
    require(scores.rank() == 3 && scores[1] > 0,
            "'cls_pred' must have 3 axes: batch, classes and anchors");
    const Shape labels = inputs[1].shape;
    require(labels.rank() == 3 && labels[2] >= 5,
            "'label' must be batch x objects x 5 or more: a class and corners");
    inputs.expect(0, {{1, scores[2], 4}, dtype});
    inputs.expect(1, {{scores[0], labels[1], labels[2]}, dtype});
    const TensorSpec offsets{{scores[0], inputs[0].shape.num_elements()}, dtype};
    return {offsets, offsets, {{scores[0], scores[2]}, dtype}};
  }

  // Each object first gets its best free anchor, the best pair first. The other anchors then take
  // their best object.
  template <class T>
  std::vector<Match<T>> match(const TensorView& anchors,
                              const std::vector<const T*>& objects) const {
    std::vector<Match<T>> matches(anchors.shape()[1]);
    std::vector<std::pair<Index, Match<T>>> pairs;
    for (Index i = 0; i < std::ssize(matches); ++i) {
      for (const T* const label : objects) {
        const T share = overlap(Box<T>::read(anchors.as<T>() + 4 * i), Box<T>::read(label + 1));
        if (share > T{1e-6F}) pairs.push_back({i, {label, share, true}});
        if (share > matches[i].overlap) matches[i] = {label, share};
      }
    }
    std::ranges::stable_sort(pairs, std::greater(),
                             [](const auto& pair) { return pair.second.overlap; });
    std::vector<const T*> served;
    for (const auto& [anchor, pair] : pairs) {
      if (matches[anchor].is_positive || std::ranges::count(served, pair.label) > 0) continue;
      matches[anchor] = pair;
      served.push_back(pair.label);
    }
    for (Match<T>& best : matches) {
      best.is_positive |= overlap_threshold > 0 && best.overlap > overlap_threshold;
    }
    return matches;
  }

  // Under hard negative mining, only the anchors with the lowest background probability.
  template <class T>
  std::vector<Index> negatives(const std::vector<Match<T>>& matches, const T* scores,
                               Index classes) const {
    const Index anchors = std::ssize(matches);
    const bool mines = negative_mining_ratio > 0;
    std::vector<Index> found;
    std::vector<T> odds_against(anchors);  // The reciprocal of the background's probability.
    for (Index i = 0; i < anchors; ++i) {
      if (matches[i].is_positive || (mines && matches[i].overlap >= negative_mining_thresh))
        continue;
      found.push_back(i);
      for (Index k = 0; mines && k < classes; ++k) {
        odds_against[i] += std::exp(scores[k * anchors + i] - scores[i]);
      }
      if (std::isnan(odds_against[i])) odds_against[i] = INFINITY;
    }
    if (!mines) return found;
    std::ranges::stable_sort(found, std::greater(), [&](Index i) { return odds_against[i]; });
    const auto positives =
        static_cast<float>(std::ranges::count(matches, true, &Match<T>::is_positive));
    const Index wanted =
        std::max(convert<Index>(positives * negative_mining_ratio), minimum_negative_samples);
    found.resize(std::min(wanted, std::ssize(found)));
    return found;
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const Shape& scores = args.inputs[2].shape();
    const Shape& labels = args.inputs[1].shape();
    std::fill_n(args.outputs[0].as<T>(), args.outputs[0].size(), 0);
    std::fill_n(args.outputs[1].as<T>(), args.outputs[1].size(), 0);
    std::fill_n(args.outputs[2].as<T>(), args.outputs[2].size(), ignore_label);
    parallel_for(scores[0], args.num_threads, [&](Index image, int /*worker*/) {
      std::vector<const T*> objects;
      for (Index row = 0; row < labels[1]; ++row) {
        const T* const label = args.inputs[1].as<T>() + (image * labels[1] + row) * labels[2];
        if (label[0] == -1) break;
        objects.push_back(label);
      }
      if (objects.empty()) return;
      const std::vector<Match<T>> matches = match(args.inputs[0], objects);
      T* const classes = args.outputs[2].as<T>() + image * scores[2];
      const T* const own_scores = args.inputs[2].as<T>() + image * scores[1] * scores[2];
      for (const Index i : negatives(matches, own_scores, scores[1])) classes[i] = 0;
      for (Index i = 0; i < scores[2]; ++i) {
        if (!matches[i].is_positive) continue;
        classes[i] = matches[i].label[0] + 1;
        const Box<T> anchor = Box<T>::read(args.inputs[0].as<T>() + 4 * i);
        const Box<T> box = Box<T>::read(matches[i].label + 1);
        const std::array<T, 4> offsets{
            (box.x() - anchor.x()) / anchor.width(), (box.y() - anchor.y()) / anchor.height(),
            std::log(box.width() / anchor.width()), std::log(box.height() / anchor.height())};
        for (Index k = 0, at = 4 * (image * scores[2] + i); k < 4; ++k, ++at) {
          args.outputs[0].as<T>()[at] = offsets[k] / variances[k];
          args.outputs[1].as<T>()[at] = 1;
        }
      }
    });
  }
};

// Greedily, the best score first. It gives each row's column and each column's row, or -1.
struct BipartiteMatching final : BoxOperator<BipartiteMatching> {
  bool is_ascend = false;
  float threshold = 0;
  Index topk = -1;

  void fields(Fields& fields) override {
    fields.optional("is_ascend", is_ascend);
    fields.required("threshold", threshold);
    fields.optional("topk", topk);
  }

  int num_outputs() const override { return 2; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const auto [shape, given] = require_real(inputs[0]);
    require(shape.rank() >= 2, "the input needs at least 2 axes");
    const DType dtype =
        type_holding(static_cast<double>(std::max(shape[-1], shape[-2]) - 1), given);
    Shape columns = shape.slice(0, shape.rank() - 1);
    columns[-1] = shape[-1];
    return {{shape.slice(0, shape.rank() - 1), dtype}, {columns, dtype}};
  }

  void compute(const KernelArgs& given) const override {
    run_as(DType::float64, given, [&](const KernelArgs& args) { run<double>(args); });
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const Index rows = args.inputs[0].shape()[-2];
    const Index columns = args.inputs[0].shape()[-1];
    for (const TensorView& output : args.outputs) std::fill_n(output.as<T>(), output.size(), -1);
    if (rows * columns == 0) return;
    parallel_for(args.outputs[0].size() / rows, args.num_threads, [&](Index item, int /*worker*/) {
      const T* const scores = args.inputs[0].as<T>() + item * rows * columns;
      const auto is_better = [&](T a, T b) { return is_ascend ? a < b : a > b; };
      std::vector<Index> order;
      for (Index i = 0; i < rows * columns; ++i) {
        if (is_better(scores[i], threshold)) order.push_back(i);
      }
      std::ranges::stable_sort(order, is_better, [&](Index i) { return scores[i]; });
      Index matched = 0;
      for (const Index i : order) {
        const Index row = i / columns;
        T& of_row = args.outputs[0].as<T>()[item * rows + row];
        T& of_column = args.outputs[1].as<T>()[item * columns + i % columns];
        if (of_row >= 0 || of_column >= 0) continue;
        of_row = static_cast<T>(i % columns);
        of_column = static_cast<T>(row);
        if (topk > 0 && ++matched > topk) break;  // MXNet makes one more than it is asked for.
      }
    });
  }
};

void register_matching() {
  register_operator<MultiBoxTarget>({"_contrib_MultiBoxTarget",
                                     {"anchor", "label", "cls_pred"},
                                     OpKind::general,
                                     {"_npx_multibox_target", "MultiBoxTarget"}});
  register_operator<BipartiteMatching>({"_contrib_bipartite_matching", {"data"}});
}

const Family matching_family(register_matching);

}  // namespace
}  // namespace parton::ops
