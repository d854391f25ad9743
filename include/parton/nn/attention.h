// Attention.
#pragma once

#include <cstdint>

#include <parton/nn/basic.h>

namespace parton::nn {

/// `use_bias` holds for all four dense layers.
struct AttentionOptions {
  double dropout = 0;  ///< On the attention weights.
  bool use_bias = true;
};

/// Scaled dot-product attention over inputs of batch x length x features. Its children are the
/// dense layers query, key, value and output. It takes
///  - (x), for self-attention;
///  - (x, memory), to attend to another sequence;
///  - (x, memory, mask), where the mask is batch x length of memory, or batch x (length of x, or 1)
///    x length of memory. It has any type, with 1 where attention is allowed and 0 elsewhere.
class PARTON_API MultiHeadAttention : public HybridBlock {
 public:
  /// `units` is the number of the output's features, and must divide by `heads`.
  MultiHeadAttention(std::int64_t units, std::int64_t heads, const AttentionOptions& options = {});

 protected:
  Tensors forward_many(const Tensors& inputs) override;

 private:
  std::int64_t units_;
  std::int64_t heads_;
  Dense& query_;
  Dense& key_;
  Dense& value_;
  Dense& output_;
  Dropout& dropout_;
};

}  // namespace parton::nn
