#include "program.h"

#include <algorithm>
#include <bit>

#include <parton/memory.h>

namespace parton::hpu {
namespace {

class LatePreparation final : public Kernel {
 public:
  LatePreparation(Preparation preparation, const View& target)
      : preparation_(std::move(preparation)), target_(target) {}

  std::vector<View> views() const override {
    std::vector<View> all = preparation_.sources;
    all.push_back(target_);
    return all;
  }
  std::string describe() const override { return "packing of weights"; }
  void run(const Frame& frame) const override { preparation_.fill(frame, frame[target_]); }

 private:
  Preparation preparation_;
  View target_;
};

// Without the repeats of a broadcast.
double distinct_bytes(const View& view) {
  double bytes = view ? sizeof(float) : 0;
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    if (view.strides[axis] != 0) bytes *= static_cast<double>(view.shape[axis]);
  }
  return bytes;
}

}  // namespace

class Program::Prepared final : public Executable {
 public:
  Prepared(const Program& program, const Tensors& weights) : program_(program) {
    std::vector<float*> table(program.buffers_.size());
    for (const Preparation& preparation : program.preparations_) {
      Tensors sources;
      for (const View& source : preparation.sources) {
        sources.push_back(weights[program.buffers_[source.buffer].index]);
        table[source.buffer] = const_cast<float*>(sources.back().values().data());
      }
      prepared_.push_back(derive_once("hpu " + preparation.key, sources, [&] {
        return Tensor::create({{preparation.size}}, [&](void* out) {
          preparation.fill({table.data()}, static_cast<float*>(out));
        });
      }));
      addresses_.push_back(const_cast<void*>(prepared_.back().data()));
    }
  }

  void launch(const Bindings& bindings) const override {
    auto** const table =
        reinterpret_cast<float**>(bindings.scratch + program_.address_table_offset_);
    for (std::size_t i = 0; i < program_.buffers_.size(); ++i) {
      table[i] = static_cast<float*>(address_of(program_.buffers_[i], bindings));
    }
    for (int i = 0; i < std::ssize(program_.steps_); ++i) {
      bindings.run_kernel(i, [&] { program_.steps_[i].kernel->run({table}); });
    }
  }

 private:
  void* address_of(const Buffer& buffer, const Bindings& bindings) const {
    switch (buffer.kind) {
      case Buffer::Kind::input:
      case Buffer::Kind::weight: return bindings.inputs[buffer.index].data;
      case Buffer::Kind::output: return bindings.outputs[buffer.index].data;
      case Buffer::Kind::prepared: return addresses_[buffer.index];
      case Buffer::Kind::temporary: break;
    }
    return bindings.scratch + buffer.offset;
  }

  const Program& program_;
  Tensors prepared_;
  std::vector<void*> addresses_;
};

int Program::threads_for(double work) const {
  // A few microseconds: what it takes to hand work over and to move its data between caches.
  constexpr double least_work = 1e5;
  return work < least_work ? 1 : num_threads_;
}

View Program::add_buffer(Buffer::Kind kind, int index, const Shape& shape, const Layout& layout) {
  buffers_.push_back({kind, index, shape.num_elements()});
  return dense_view(static_cast<int>(buffers_.size()) - 1, shape, layout);
}

View Program::add_input(int index, const Shape& shape, bool is_weight) {
  return add_buffer(is_weight ? Buffer::Kind::weight : Buffer::Kind::input, index, shape,
                    row_major(shape.rank()));
}

View Program::add_output(int index, const Shape& shape) {
  return add_buffer(Buffer::Kind::output, index, shape, row_major(shape.rank()));
}

View Program::add_temporary(const Shape& shape, const Layout& layout) {
  return add_buffer(Buffer::Kind::temporary, -1, shape, layout);
}

bool Program::is_prepared_ahead(const View& source) const {
  const Buffer& buffer = buffers_[source.buffer];
  return buffer.kind == Buffer::Kind::weight && buffer.size == source.shape.num_elements();
}

int Program::threads_to_pack(const View& source) const {
  return threads_for(4 * static_cast<double>(source.shape.num_elements()));
}

View Program::add_prepared(Preparation preparation) {
  if (!std::ranges::all_of(preparation.sources,
                           [&](const View& source) { return is_prepared_ahead(source); })) {
    const View target = add_temporary(preparation.size);
    add_kernel(std::make_unique<LatePreparation>(std::move(preparation), target), {});
    return target;
  }
  const Index size = preparations_.emplace_back(std::move(preparation)).size;
  return add_buffer(Buffer::Kind::prepared, static_cast<int>(preparations_.size()) - 1, {size},
                    row_major(1));
}

View Program::add_constant(float value) {
  const View one = add_prepared({"constant " + std::to_string(std::bit_cast<std::uint32_t>(value)),
                                 {},
                                 1,
                                 [value](const Frame& /*frame*/, float* out) { *out = value; }});
  return {.buffer = one.buffer};
}

bool Program::is_whole_temporary(const View& view) const {
  const Buffer& buffer = buffers_[view.buffer];
  const Index size = view.shape.num_elements();
  const std::optional<View> flat = reshaped(view, {size});
  return buffer.kind == Buffer::Kind::temporary && buffer.size == size && flat &&
         flat->strides[0] == 1;
}

bool Program::try_make_output(const View& view, int index) {
  if (!is_whole_temporary(view)) return false;
  buffers_[view.buffer] = {Buffer::Kind::output, index, view.shape.num_elements()};
  return true;
}

void Program::add_kernel(std::unique_ptr<Kernel> kernel, std::vector<int> nodes) {
  steps_.push_back({std::move(kernel), std::move(nodes)});
}

void Program::finish() {
  std::vector<BufferLifetime> lifetimes(buffers_.size());
  for (int step = 0; step < std::ssize(steps_); ++step) {
    for (const View& view : steps_[step].kernel->views()) {
      if (!view || buffers_[view.buffer].kind != Buffer::Kind::temporary) continue;
      BufferLifetime& lifetime = lifetimes[view.buffer];
      lifetime = {buffers_[view.buffer].size * sizeof(float),
                  lifetime.bytes == 0 ? step : lifetime.first, step};
    }
  }
  const ArenaLayout layout = plan_arena(lifetimes);
  for (std::size_t i = 0; i < buffers_.size(); ++i) buffers_[i].offset = layout.offsets[i];
  address_table_offset_ = layout.bytes;
  scratch_bytes_ = layout.bytes + buffers_.size() * sizeof(float*);
}

std::unique_ptr<Executable> Program::prepare(const Tensors& weights) const {
  return std::make_unique<Prepared>(*this, weights);
}

std::vector<KernelInfo> Program::kernels() const {
  std::vector<KernelInfo> all;
  for (const auto& [kernel, nodes] : steps_) {
    all.push_back({kernel->describe(), nodes});
    for (const View& view : kernel->views()) all.back().bytes += distinct_bytes(view);
  }
  if (all.empty()) all.push_back({"nothing"});
  return all;
}

}  // namespace parton::hpu
