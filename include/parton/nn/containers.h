// Blocks that hold a list of others.
#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <utility>

#include <parton/block.h>
#include <parton/ops.h>

namespace parton::nn {

/// Feeds each child's outputs to the next. With no children, it gives its inputs.
template <std::derived_from<Block> Base>
class BasicSequential : public Base {
 public:
  /// Takes over the child, under the name "0", "1", ... The reference lives as long as the
  /// container, and survives a move of it.
  template <std::derived_from<Block> B>
  B& add(B&& child) {
    return Base::add(std::to_string(size()), std::forward<B>(child));
  }
  template <std::derived_from<Block> B>
  B& add(std::unique_ptr<B> child) {
    return Base::add(std::to_string(size()), std::move(child));
  }

  /// The children, in the order in which they were added. Throws for an index that is out of range.
  std::size_t size() const { return this->num_children(); }
  Block& operator[](std::size_t index) const { return this->child(index); }

 protected:
  /// In a call with a KVCache, every child must accept it.
  Tensors forward_many(const Tensors& inputs) override {
    KVCache& cache = this->cache_of_call();
    Tensors values = inputs;
    for (std::size_t index = 0; index < size(); ++index) values = (*this)[index](values, cache);
    return values;
  }
};

/// A HybridSequential hybridizes into one graph. A Sequential may hold any Block, and hybridizes
/// each HybridBlock in it separately.
struct Sequential : BasicSequential<Block> {};
struct HybridSequential : BasicSequential<HybridBlock> {};

/// Gives every child the same input, and joins their outputs along an axis.
template <std::derived_from<Block> Base>
class BasicConcatenate : public BasicSequential<Base> {
 public:
  explicit BasicConcatenate(int axis = -1) : axis_(axis) {}

 protected:
  Tensors forward_many(const Tensors& inputs) override {
    Tensors parts;
    for (std::size_t index = 0; index < this->size(); ++index) {
      for (Tensor& part : (*this)[index](inputs)) parts.push_back(std::move(part));
    }
    return {concat(parts, axis_)};
  }

 private:
  int axis_;
};
/// They differ as Sequential and HybridSequential do.
using Concatenate = BasicConcatenate<Block>;
using HybridConcatenate = BasicConcatenate<HybridBlock>;

}  // namespace parton::nn
