// Gluon's losses. Each gives one value for each sample: the mean over all axes but the first.
#pragma once

#include <cstdint>
#include <optional>

#include <parton/block.h>

namespace parton::loss {

/// A loss takes (predictions, labels) or (predictions, labels, weights). The weights must broadcast
/// to the losses before their reduction: to weigh each sample of batch x classes predictions, they
/// are batch x 1. Labels must have the predictions' batch size, number of elements and type, unless
/// a loss says otherwise. A label outside a loss's range is an error. Each loss's `weight` scales
/// its result. A loss of your own overrides unreduced().
class PARTON_API Loss : public HybridBlock {
 public:
  using HybridBlock::operator();
  /// Returns a vector with each sample's loss. For more inputs, call `loss({a, b, c})`.
  Tensor operator()(const Tensor& predictions, const Tensor& labels);

 protected:
  /// `operands` counts the inputs before the optional weights. With `sums`, each sample's elements
  /// are summed and not averaged. Elements whose label is `ignore_index` count in neither.
  explicit Loss(double weight, std::size_t operands = 2, bool sums = false,
                std::optional<std::int64_t> ignore_index = {})
      : weight_(weight), operands_(operands), sums_(sums), ignore_index_(ignore_index) {}
  /// The loss of each element or of each sample, before the weights and the reduction.
  virtual Tensor unreduced(const Tensors& inputs) const = 0;
  Tensors forward_many(const Tensors& inputs) final;

 private:
  double weight_;
  std::size_t operands_;
  bool sums_;  // Over each sample, in place of the mean.
  std::optional<std::int64_t> ignore_index_;
};

/// |prediction - label|
class PARTON_API L1 : public Loss {
 public:
  L1() : L1(1) {}
  explicit L1(double weight) : Loss(weight) {}

 protected:
  Tensor unreduced(const Tensors& inputs) const override;
};

/// (prediction - label)^2 / 2
class PARTON_API L2 : public Loss {
 public:
  L2() : L2(1) {}
  explicit L2(double weight) : Loss(weight) {}

 protected:
  Tensor unreduced(const Tensors& inputs) const override;
};

/// Quadratic within `rho` of the label, and linear beyond. `rho` must be positive, and is 1 by
/// default.
class PARTON_API Huber : public Loss {
 public:
  Huber() : Huber(1) {}
  explicit Huber(double rho, double weight = 1);

 protected:
  Tensor unreduced(const Tensors& inputs) const override;

 private:
  double rho_;
};

/// By default, predictions are raw scores along the last axis, and labels are class numbers.
struct SoftmaxOptions {
  int axis = -1;
  bool sparse_label = true;  ///< Labels are class numbers, and not distributions.
  bool from_logits = false;  ///< As in Gluon: the predictions are log-probabilities already.
  double weight = 1;
  /// The label of padding, which has no loss, no gradient and no share in its sample's mean.
  std::optional<std::int64_t> ignore_index{};
  /// As in PyTorch: the share of each label, from 0 to 1, that is spread evenly over all classes.
  double label_smoothing = 0;
};

/// The negative log-probability of the label. Class numbers may have any type, and have the
/// predictions' shape without the class axis. Weights must have that axis, with extent 1.
class PARTON_API SoftmaxCrossEntropy : public Loss {
 public:
  SoftmaxCrossEntropy() : SoftmaxCrossEntropy(SoftmaxOptions()) {}
  explicit SoftmaxCrossEntropy(const SoftmaxOptions& options);

 protected:
  Tensor unreduced(const Tensors& inputs) const override;

 private:
  SoftmaxOptions options_;
};

/// By default, predictions are raw scores, which is more accurate than probabilities.
struct SigmoidOptions {
  bool from_sigmoid = false;  ///< The predictions are probabilities already.
  double weight = 1;
  std::optional<std::int64_t> ignore_index{};  ///< As in SoftmaxOptions.
};

/// Each element is a binary classification of its own, with a label from 0 to 1.
class PARTON_API SigmoidBinaryCrossEntropy : public Loss {
 public:
  SigmoidBinaryCrossEntropy() : SigmoidBinaryCrossEntropy(SigmoidOptions()) {}
  explicit SigmoidBinaryCrossEntropy(const SigmoidOptions& options)
      : Loss(options.weight, 2, /*sums=*/false, options.ignore_index), options_(options) {}

 protected:
  Tensor unreduced(const Tensors& inputs) const override;

 private:
  SigmoidOptions options_;
};

/// Without `from_logits`, a log_softmax along `axis` is applied to the predictions first.
struct KLDivOptions {
  bool from_logits = true;  ///< The predictions are log-probabilities already.
  int axis = -1;
  double weight = 1;
};

/// label * (log(label) - prediction), where the labels are distributions in the predictions' shape.
/// As in Gluon 1.9, it sums over each sample.
class PARTON_API KLDiv : public Loss {
 public:
  KLDiv() : KLDiv(KLDivOptions()) {}
  explicit KLDiv(const KLDivOptions& options)
      : Loss(options.weight, 2, /*sums=*/true), options_(options) {}

 protected:
  Tensor unreduced(const Tensors& inputs) const override;

 private:
  KLDivOptions options_;
};

/// max(0, margin - prediction * label), where labels are 1 or -1. The margin is 1 by default.
class PARTON_API Hinge : public Loss {
 public:
  Hinge() : Hinge(1) {}
  explicit Hinge(double margin, double weight = 1) : Loss(weight), margin_(margin) {}

 protected:
  Tensor unreduced(const Tensors& inputs) const override;

 private:
  double margin_;
};

/// Takes (anchors, positives, negatives), and gives max(0, margin + |anchor - positive|^2 - |anchor
/// - negative|^2). The margin is 1 by default, and weights are a vector.
class PARTON_API Triplet : public Loss {
 public:
  Triplet() : Triplet(1) {}
  explicit Triplet(double margin, double weight = 1) : Loss(weight, 3), margin_(margin) {}

 protected:
  Tensor unreduced(const Tensors& inputs) const override;

 private:
  double margin_;
};

/// Takes two batches of vectors, and labels. Where a label is 1 it gives 1 - cosine, and where it
/// is -1, max(0, cosine - margin). The margin is 0 by default.
class PARTON_API CosineEmbedding : public Loss {
 public:
  CosineEmbedding() : CosineEmbedding(0) {}
  explicit CosineEmbedding(double margin, double weight = 1) : Loss(weight, 3), margin_(margin) {}

 protected:
  Tensor unreduced(const Tensors& inputs) const override;

 private:
  double margin_;
};

}  // namespace parton::loss
