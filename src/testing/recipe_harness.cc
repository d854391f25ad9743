#include "testing/recipe_harness.h"

#include "base/error.h"
#include "gluon/stored_arrays.h"
#include "partition/devices.h"
#include "partition/launch.h"
#include "partition/recipes.h"
#include "tensor/devices/device_memory.h"
#include "tensor/values/tensor_impl.h"
#include "testing/comparison.h"

namespace parton::testing {
namespace {

// Reads back the device's copy of an input: an empty launch hands that buffer to an output.
Tensor as_left_on(DeviceMemory& device, const Tensor& input) {
  const Tensors outputs{device.blank(input.spec())};
  const Reuse in_place{0, 0};
  device.launch({"reading an input back", {input}, outputs, 0, {&in_place, 1}},
                [](const Bindings& /*nothing_to_do*/) {});
  return outputs[0];
}

void mirror(const Tensor& tensor, const TensorView& place) {
  const std::shared_ptr<Storage> storage = storage_of(tensor);
  std::copy_n(storage->data(), storage->size(), place.as<std::byte>());
}

}  // namespace

RecipeHarness::RecipeHarness(const Node& node, const Tensors& inputs, int threads)
    : node_(node), recipe_(recipe_for(node, threads)) {
  require(recipe_ != nullptr, "compile() gave a recipe at first, but none for {} threads", threads);
  Tensors weights(inputs.size());
  for (int i = 0; i < std::ssize(inputs); ++i) {
    inputs_.push_back(copy_of(inputs[i]));
    if (node.is_constant_input(i)) weights[i] = inputs_[i];
  }
  executable_ = prepare_recipe(*recipe_, node, weights);
  allocate();
}

RecipeHarness::RecipeHarness(const RecipeHarness& other, const Tensors& inputs)
    : node_(other.node_), recipe_(other.recipe_), executable_(other.executable_) {
  for (int i = 0; i < std::ssize(inputs); ++i) {
    inputs_.push_back(node_.is_constant_input(i) ? other.inputs_[i] : copy_of(inputs[i]));
  }
  allocate();
}

void RecipeHarness::launch(std::byte filling) const {
  if (DeviceMemory* const device = device_of(node_)) return launch_on(*device, filling);
  launch_recipe(*recipe_, *executable_, node_,
                Bindings{input_views_, output_views_, memory_.back().data()});
}

Tensors RecipeHarness::outputs() const {
  Tensors tensors;
  for (const TensorView& view : output_views_) tensors.push_back(borrowed(view));
  return tensors;
}

Tensors RecipeHarness::run(std::byte filling) const {
  for (const FencedMemory& memory : memory_) memory.fill(filling);
  launch(filling);
  for (std::size_t i = 0; i < memory_.size(); ++i) {
    require(memory_[i].has_margins_of(filling), "it writes outside {}",
            i < output_views_.size() ? fmt::format("output {}", i) : "its scratch memory");
  }
  Tensors results = outputs();
  std::ranges::transform(results, results.begin(), copy_of);
  return results;
}

// The host's memory mirrors the device's afterwards. A device buffer has a margin only at its end.
void RecipeHarness::launch_on(DeviceMemory& device, std::byte filling) const {
  DeviceCall call{.device = device, .filling = filling};
  for (const Tensor& input : inputs_) call.inputs.push_back(copy_of(input));
  for (int output = 0; output < std::ssize(output_views_); ++output) {
    const auto& [address, spec] = output_views_[output];
    const auto alias = std::ranges::find(input_views_, address, &TensorView::data);
    const bool has_margin = alias == input_views_.end() && spec.num_bytes() > 0;
    if (alias != input_views_.end()) {
      call.in_place.push_back({output, static_cast<int>(alias - input_views_.begin())});
    }
    const std::size_t bytes = spec.num_bytes() + (has_margin ? FencedMemory::margin : 0);
    call.outputs.push_back(make_tensor({.spec = spec, .storage = device.blank_storage(bytes)}));
  }
  launch_recipe(*recipe_, *executable_, node_, call);
  for (int input = 0; input < std::ssize(inputs_); ++input) {
    if (std::ranges::count(call.in_place, input, &Reuse::input) > 0) continue;
    // Writes only if the values differ, since another thread may share a weight.
    const Tensor left = as_left_on(device, call.inputs[input]);
    if (!same_values(left, inputs_[input])) mirror(left, input_views_[input]);
  }
  for (std::size_t i = 0; i < output_views_.size(); ++i) mirror(call.outputs[i], output_views_[i]);
}

void RecipeHarness::allocate() {
  for (const Tensor& input : inputs_) {
    input_views_.push_back({const_cast<void*>(input.data()), input.spec()});
  }
  for (const TensorSpec& spec : node_.output_specs()) {
    output_views_.push_back({memory_.emplace_back(spec.num_bytes()).data(), spec});
  }
  memory_.emplace_back(recipe_->scratch_bytes());
}

}  // namespace parton::testing
