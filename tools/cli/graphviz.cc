// A picture in Graphviz's language, and as Graphviz draws it.
#include <algorithm>
#include <cmath>
#include <fstream>
#include <sstream>

#include <fmt/format.h>

#include <parton/error.h>
#include <parton/io.h>

#include "picture.h"
#include "shell.h"

namespace parton::cli {
namespace {

// Long text is wrapped, and then cut.
std::string dot_text(std::string_view text) {
  constexpr int least_line = 32;
  constexpr int longest_line = 48;
  constexpr int most_lines = 5;
  std::string escaped;
  int column = 0;
  int lines = 1;
  for (const char byte : text) {
    const bool starts_letter = (byte & 0xC0) != 0x80;
    if (starts_letter && ++column > (byte == ' ' ? least_line : longest_line)) {
      if (++lines > most_lines) return escaped + "...";
      escaped += "\\n";
      column = 0;
      if (byte == ' ') continue;
    }
    if (byte == '"' || byte == '\\') escaped += '\\';
    escaped += static_cast<unsigned char>(byte) < ' ' ? '?' : byte;
    if (byte == '&') escaped += "amp;";  // Graphviz reads entities.
  }
  return escaped;
}

std::string dot_node(const Picture& picture, int index, double longest_us) {
  const Picture::Item& item = picture.items[index];
  std::string label = dot_text(item.name);
  if (!item.op.empty() && item.op != item.name) label = dot_text(item.op) + "\\n" + label;
  constexpr std::size_t most_specs = 3;
  for (std::size_t i = 0; i < std::min(item.specs.size(), most_specs + 1); ++i) {
    label += "\\n" + (i < most_specs ? item.specs[i] : "...");
  }
  for (const std::string& reason : item.reasons) label += "\\n" + dot_text(reason);

  std::string look = item.op.empty() ? R"(, shape=ellipse, fillcolor="#e2e8f0")"
                     : item.reasons.empty()
                         ? ""
                         : R"(, color="#b45309", penwidth=2, fillcolor="#fef3c7")";
  if (picture.leads_kernel(item)) {
    const profiler::Row& kernel = picture.kernels[item.kernel];
    label += "\\n" + time_of(kernel);
    const auto paleness = 255 - std::lround(longest_us > 0 ? 130 * kernel.mean_us / longest_us : 0);
    look += fmt::format(R"(, fillcolor="#ff{0:02x}{0:02x}")", paleness);
  }
  return fmt::format(R"(n{0} [id="n{0}", label="{1}"{2}];)", index, label, look);
}

std::string file_text(const std::string& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return std::move(text).str();
}

}  // namespace

std::string to_dot(const Picture& picture) {
  double longest_us = 0;
  for (const profiler::Row& kernel : picture.kernels) {
    longest_us = std::max(longest_us, kernel.mean_us);
  }
  std::map<int, std::string> contents;  // By box.
  for (int i = 0; i < std::ssize(picture.items); ++i) {
    contents[picture.items[i].box] += "  " + dot_node(picture, i, longest_us) + '\n';
  }
  for (auto i = static_cast<int>(picture.boxes.size()); i-- > 0;) {  // Inner ones first.
    const Picture::Box& box = picture.boxes[i];
    contents[box.parent] += fmt::format(
        "  subgraph cluster{} {{\n  label=\"{}\"; style=\"rounded,filled\"; color=\"#94a3b8\"; "
        "fillcolor=\"{}\";\n{}  }}\n",
        i, dot_text(box.backend.empty() ? box.name : box.backend + ": " + box.name),
        colour_of(picture, box.backend), contents[i]);
  }
  std::string dot = R"(digraph model {
  graph [fontname="Helvetica", fontsize=11, labeljust=l, nodesep=0.3, ranksep=0.3];
  node [fontname="Helvetica", fontsize=10, shape=box, style="rounded,filled", fillcolor=white, color="#475569"];
  edge [color="#475569", arrowsize=0.7];
)" + contents[Picture::outside];
  for (const auto& [from, to] : picture.arrows) dot += fmt::format("  n{} -> n{};\n", from, to);
  return dot + "}\n";
}

std::string to_svg(const Picture& picture) {
  const TemporaryFolder folder;
  save_text(folder / "dot", to_dot(picture));
  const int status = run_shell(fmt::format("dot -Tsvg <{} >{} 2>{}", shell_word(folder / "dot"),
                                           shell_word(folder / "svg"), shell_word(folder / "log")));
  constexpr int not_found = 127;
  if (status == not_found) {
    throw Error(
        "--svg and --html need Graphviz's program dot on the PATH; install the package "
        "graphviz, or use --dot");
  }
  if (status != 0) {
    const std::string log = file_text(folder / "log");
    throw Error(
        fmt::format("dot failed with status {}: {}", status, log.substr(0, log.find('\n'))));
  }
  return file_text(folder / "svg");
}

}  // namespace parton::cli
