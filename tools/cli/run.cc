// The commands that call a model: run and optimize.
#include <iostream>

#include <fmt/format.h>

#include "commands.h"
#include "model.h"

namespace parton::cli {

int run(const Arguments& arguments) {
  Model model = load_model(arguments, arguments.flags);
  NamedTensors outputs;
  for (Tensor& output : model.block(model.inputs)) {
    outputs.push_back({fmt::format("output{}", outputs.size()), std::move(output)});
  }
  if (!arguments.output.empty()) save_tensors(arguments.output, outputs);
  for (const NamedTensor& output : outputs) {
    std::cout << output.name << ": " << output.value << '\n';
  }
  return 0;
}

int optimize(const Arguments& arguments) {
  const Model model = load_model(arguments, arguments.flags);
  model.block.export_model(arguments.output, arguments.epoch, arguments.export_options);
  for (const PartitionReport& report : model.reports) std::cout << report;
  std::cout << fmt::format("wrote {0}-symbol.json and {0}-{1:04}.params\n", arguments.output,
                           arguments.epoch);
  return 0;
}

}  // namespace parton::cli
