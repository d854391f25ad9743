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
  const bool writes_onnx = is_onnx_file(arguments.output);
  OnnxOptions onnx = arguments.onnx_options;
  if (writes_onnx && (arguments.epoch != 0 || arguments.export_options.recipes)) {
    throw UsageError("--epoch and --store-recipes are not for an ONNX file");
  }
  if (!writes_onnx && (onnx.fixed_shapes || onnx.external_data)) {
    throw UsageError("--fixed-shapes and --external-data need --output FILE.onnx");
  }
  Model model = load_model(arguments, arguments.flags);
  if (writes_onnx) {
    if (model.reports.empty()) model.block(model.inputs);  // The export needs their shapes.
    onnx.input_names = arguments.export_options.input_names;
    onnx.output_names = arguments.export_options.output_names;
    model.block.export_onnx(arguments.output, onnx);
  } else {
    model.block.export_model(arguments.output, arguments.epoch, arguments.export_options);
  }
  for (const PartitionReport& report : model.reports) std::cout << report;
  std::cout << (writes_onnx ? fmt::format("wrote {}\n", arguments.output)
                            : fmt::format("wrote {0}-symbol.json and {0}-{1:04}.params\n",
                                          arguments.output, arguments.epoch));
  return 0;
}

}  // namespace parton::cli
