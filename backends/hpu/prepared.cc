#include "prepared.h"

#include <algorithm>

#include <fmt/format.h>

#include <parton/threads.h>

namespace parton::hpu {
namespace {

Tensors sources_of(const Fold& fold, const Tensors& weights) {
  Tensors sources;
  for (const int input : fold.inputs) sources.push_back(weights[input]);
  return sources;
}

float* as_floats(const void* address) { return static_cast<float*>(const_cast<void*>(address)); }

}  // namespace

Prepared::Prepared(const Program& program, const Tensors& weights) : program_(program) {
  using Kind = Program::Buffer::Kind;
  for (const Program::Buffer& buffer : program.buffers_) {
    const void*& address = addresses_.emplace_back();
    if (buffer.kind == Kind::literal) address = program.literals_[buffer.index].data();
    if (buffer.first_call < 0) continue;
    if (buffer.kind == Kind::input || buffer.kind == Kind::weight) {
      if (buffer.index >= std::ssize(reads_input_)) reads_input_.resize(buffer.index + 1);
      reads_input_[buffer.index] = true;
    } else if (buffer.kind == Kind::folded) {
      address = held_.emplace_back(folded(program.folds_[buffer.index], weights)).data();
    } else if (buffer.kind == Kind::packed) {
      address = held_.emplace_back(packed(program.packings_[buffer.index], weights)).data();
    }
  }
}

Tensor Prepared::folded(const Fold& fold, const Tensors& weights) const {
  const Tensors sources = sources_of(fold, weights);
  return derive_once("hpu fold " + fold.key, sources, [&] { return fold.compute(sources); });
}

// The cache's key names the weights themselves, so that a fold which only this packing reads, such
// as a weight that is cast from 16 bits, need not be kept.
Tensor Prepared::packed(const Packing& packing, const Tensors& weights) const {
  using Kind = Program::Buffer::Kind;
  std::string key = "hpu " + packing.key;
  Tensors sources;
  for (const View& source : packing.sources) {
    const Program::Buffer& buffer = program_.buffers_[source.buffer];
    key += fmt::format("\n{} {} {} ", source.offset, to_string(source.shape),
                       to_string(source.strides));
    if (buffer.kind == Kind::weight) {
      sources.push_back(weights[buffer.index]);
    } else if (buffer.kind == Kind::literal) {
      key += fmt::format("{}=", buffer.bytes);
      key.append(static_cast<const char*>(addresses_[source.buffer]), buffer.bytes);
    } else {
      const Fold& fold = program_.folds_[buffer.index];
      key += fmt::format("{}:{}", fold.key.size(), fold.key);
      for (const int input : fold.inputs) sources.push_back(weights[input]);
    }
  }
  return derive_once(key, sources, [&] {
    Tensors folds;
    std::vector<float*> table(addresses_.size());
    for (const View& source : packing.sources) {
      const Program::Buffer& buffer = program_.buffers_[source.buffer];
      table[source.buffer] = as_floats(
          buffer.kind == Kind::weight ? weights[buffer.index].data()
          : buffer.kind == Kind::literal
              ? addresses_[source.buffer]
              : folds.emplace_back(folded(program_.folds_[buffer.index], weights)).data());
    }
    return create_packed({{packing.size}}, [&](void* out) {
      packing.fill({table.data()}, static_cast<float*>(out));
    });
  });
}

bool Prepared::reads_weight(int input) const {
  return input < std::ssize(reads_input_) && reads_input_[input];
}

void Prepared::launch(const Bindings& bindings) const {
  using Kind = Program::Buffer::Kind;
  const SubnormalsAsZero mode(program_.flushes_subnormals);
  auto** const table = reinterpret_cast<float**>(bindings.scratch + program_.address_table_offset_);
  std::ranges::transform(addresses_, table, as_floats);
  for (const int index : program_.bound_buffers_) {
    const Program::Buffer& buffer = program_.buffers_[index];
    table[index] = as_floats(buffer.kind == Kind::temporary ? bindings.scratch + buffer.offset
                             : buffer.kind == Kind::output  ? bindings.outputs[buffer.index].data
                                                            : bindings.inputs[buffer.index].data);
  }
  for (int i = 0; i < std::ssize(program_.calls_); ++i) {
    bindings.run_kernel(i, [&] { program_.calls_[i].kernel->run({table}); });
  }
}

}  // namespace parton::hpu
