#include "driver/recipe.h"

#include <algorithm>
#include <utility>

#include "driver/device.h"
#include "generator/plan.h"

namespace parton::opencl {
namespace {

struct BuiltPlan {
  OpenClDevice& device;
  std::size_t inputs;
  std::size_t group_size;
  Plan plan;
  std::vector<std::shared_ptr<const Program>> programs{};  // One for each kernel.
};

// It reads the weights as they are at each launch, so one copy of them serves all shapes.
class PlanExecutable final : public Executable {
 public:
  explicit PlanExecutable(std::shared_ptr<const BuiltPlan> built) : built_(std::move(built)) {}

  Tensors packed_weights() const override {
    const Tensors& tables = built_->plan.tables;
    Tensors weights(tables.empty() ? 0 : built_->inputs);
    weights.insert(weights.end(), tables.begin(), tables.end());
    return weights;
  }

  void launch(const Bindings& bindings) const override {
    for (int i = 0; i < std::ssize(built_->programs); ++i) {
      bindings.run_kernel(
          i, [&] { enqueue(built_->plan.kernels[i], built_->programs[i]->kernel(), bindings); });
    }
  }

 private:
  void enqueue(const Kernel& kernel, cl_kernel handle, const Bindings& bindings) const {
    cl_uint next = 0;
    const auto pass = [&](const void* value, std::size_t size) {
      check(clSetKernelArg(handle, next++, size, value), "set a kernel's argument");
    };
    for (const Kernel::Access& access : kernel.accesses) {
      const Buffer& buffer = built_->plan.buffers[access.buffer];
      void* const memory = buffer.home == Buffer::Home::input ? bindings.inputs[buffer.slot].data
                           : buffer.home == Buffer::Home::output
                               ? bindings.outputs[buffer.slot].data
                               : bindings.scratch;
      pass(&memory, sizeof memory);
      pass(&buffer.offset, sizeof buffer.offset);
    }
    for (const Scalar& scalar : kernel.scalars) pass(scalar.bytes.data(), size_of(scalar.dtype));
    built_->device.enqueue(handle, kernel.groups, built_->group_size);
  }

  std::shared_ptr<const BuiltPlan> built_;
};

class PlanRecipe final : public Recipe {
 public:
  explicit PlanRecipe(BuiltPlan built) : built_(std::make_shared<BuiltPlan>(std::move(built))) {}

  std::size_t scratch_bytes() const override { return built_->plan.scratch_bytes; }
  std::vector<Reuse> reusable_inputs() const override { return built_->plan.reuses; }

  std::vector<KernelInfo> kernels() const override {
    if (built_->programs.empty()) return {{"nothing"}};  // Every output is empty.
    return built_->plan.descriptions;
  }

  std::unique_ptr<Executable> prepare(const Tensors& /*weights*/) const override {
    return std::make_unique<PlanExecutable>(built_);
  }

  std::string serialize() const override {
    Binaries binaries;
    for (const std::shared_ptr<const Program>& program : built_->programs) {
      if (!binaries.contains(program->source())) binaries[program->source()] = program->binary();
    }
    return encode(binaries);
  }

 private:
  std::shared_ptr<const BuiltPlan> built_;
};

// Returns false at a kernel that has no stored binary, or does not allow the plan's work-group
// size.
bool build_programs(BuiltPlan& built, const Binaries* stored) {
  for (const Kernel& kernel : built.plan.kernels) {
    if (stored && !stored->contains(kernel.source)) return false;
    built.programs.push_back(built.device.program(
        kernel.source, stored ? stored->at(kernel.source) : std::string_view()));
    if (built.programs.back()->largest_group() < built.group_size) return false;
  }
  return true;
}

}  // namespace

// A kernel's largest work-group is known only once it is built. If that is too small, the subgraph
// is planned again.
std::unique_ptr<Recipe> make_recipe(const CompileRequest& request, const Binaries* stored) {
  auto& device = static_cast<OpenClDevice&>(*request.device);
  const auto has_room = [most = device.most_argument_bytes()](const Kernel& kernel) {
    return kernel.argument_bytes() <= most;
  };
  for (Target target = device.target(); target.group_size > 0; target.group_size /= 2) {
    BuiltPlan built{device, request.inputs.size(), static_cast<std::size_t>(target.group_size),
                    make_plan(request, target)};
    if (!std::ranges::all_of(built.plan.kernels, has_room)) return nullptr;
    if (build_programs(built, stored)) return std::make_unique<PlanRecipe>(std::move(built));
  }
  return nullptr;
}

}  // namespace parton::opencl
