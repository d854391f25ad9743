// inspect's pictures: what goes into one, and where it is written.
#include <iostream>

#include <fmt/format.h>

#include <parton/backend.h>

#include "commands.h"
#include "model.h"
#include "picture.h"

namespace parton::cli {
namespace {

void add_reasons(Reasons& reasons, const PartitionReport& report) {
  for (const PartitionReport::NodeEntry& node : report.left_out) {
    reasons[node.name].push_back(fmt::format("not on {}: {}", report.backend, node.reason));
  }
}

// A file does not say why a node stayed out, so the backends that it names are asked again.
Reasons reasons_of_file(const Symbol& graph, Arguments arguments) {
  arguments.backends.clear();
  for (const Node& node : graph.nodes()) {
    const Subgraph* const subgraph = node.subgraph();
    if (subgraph == nullptr || subgraph->backend.empty() ||
        std::ranges::count(arguments.backends, subgraph->backend, &BackendCall::name) > 0) {
      continue;
    }
    arguments.backends.push_back({subgraph->backend, subgraph->options});
  }
  Reasons reasons;
  const std::vector<std::string> present = backend_names();
  for (const BackendCall& backend : std::vector(arguments.backends)) {
    const bool is_present = std::ranges::count(present, backend.name) > 0;
    if (is_present && !arguments.inputs.empty()) {
      arguments.backends = {backend};
      add_reasons(reasons, load_model(arguments, {}).reports[0]);
      continue;
    }
    for (const Node& node : graph.nodes()) {
      reasons[node.name()].push_back(
          fmt::format("not on {}: {}", backend.name,
                      is_present ? "give --input to see why" : "it is not installed"));
    }
  }
  return reasons;
}

}  // namespace

int draw(const Arguments& given, Symbol graph, std::set<std::string> inputs) {
  Arguments arguments = given;
  const bool is_onnx = is_onnx_file(arguments.model);
  const ModelFiles files = is_onnx ? ModelFiles{arguments.model, {}} : find_files(arguments);
  // Weights are not in the picture.
  if (!is_onnx && files.params.empty()) arguments.params = "random";
  Reasons reasons = reasons_of_file(graph, arguments);
  std::vector<profiler::Row> kernels;
  if (!arguments.backends.empty() || arguments.show_times) {
    Model model = load_model(arguments, {.static_alloc = true, .static_shape = true});
    for (const PartitionReport& report : model.reports) add_reasons(reasons, report);
    if (arguments.show_times) kernels = profiler::profile([&] { model.block(model.inputs); }).rows;
    graph = model.block.symbol();
    inputs = std::set(model.block.input_names().begin(), model.block.input_names().end());
  }
  const Picture picture =
      picture_of(files.symbol.filename().string(), graph, inputs, reasons, std::move(kernels));
  for (const auto& [format, file] : arguments.pictures) {
    const std::string text = format == "dot"   ? to_dot(picture)
                             : format == "svg" ? to_svg(picture)
                                               : to_html(picture);
    file.empty() ? void(std::cout << text) : save_text(file, text);
  }
  return 0;
}

}  // namespace parton::cli
