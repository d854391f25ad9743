// A picture as one page that needs nothing else: viewer.html, with its gaps filled.
#include <algorithm>

#include <fmt/format.h>

#include "picture.h"
#include "viewer_page.h"

namespace parton::cli {
namespace {

std::string html_text(std::string_view text) {
  std::string escaped;
  for (const char byte : text) {
    const bool is_special = std::string_view("&<>\"'").find(byte) != std::string_view::npos;
    escaped += is_special ? fmt::format("&#{};", static_cast<int>(byte)) : std::string(1, byte);
  }
  return escaped;
}

std::string fact(std::string_view term, const std::vector<std::string>& values) {
  std::string html;
  for (const std::string& value : values) {
    if (!value.empty()) html += "<dd>" + html_text(value) + "</dd> ";
  }
  return html.empty() ? html : fmt::format("<dt>{}</dt> {}", term, html);
}

std::string details_of(const Picture& picture, int index) {
  const Picture::Item& item = picture.items[index];
  std::string facts = fact("Operator", {item.op}) + fact("Block", {item.block}) +
                      fact("Shape", item.specs) + fact("Left out", item.reasons);
  if (item.box != Picture::outside) {
    facts += fact("Subgraph", {picture.boxes[item.box].name, picture.boxes[item.box].backend});
  }
  if (item.kernel >= 0) {
    const profiler::Row& kernel = picture.kernels[item.kernel];
    facts += fact("Kernel", {kernel.algorithm, time_of(kernel),
                             fmt::format("{:.1f} GFLOP/s", kernel.gflops_per_second())});
    if (kernel.nodes.size() > 1) facts += fact("Covers", kernel.nodes);
  }
  std::vector<std::string> attrs;
  for (const auto& [key, value] : item.attrs) attrs.push_back(fmt::format("{}={}", key, value));
  return fmt::format(R"(<section data-node="n{}" hidden><h2>{}</h2> <dl>{}</dl></section>)"
                     "\n",
                     index, html_text(item.name),
                     facts + fact("Weights", item.weights) + fact("Attributes", attrs));
}

std::string list_of(const Picture& picture, std::string_view heading, const std::vector<int>& items,
                    FunctionRef<std::string(const Picture::Item&)> note) {
  std::string html;
  for (const int index : items) {
    const Picture::Item& item = picture.items[index];
    html += fmt::format(R"(<li><button data-node="n{}">{} <small>{}</small></button></li>)", index,
                        html_text(item.name), html_text(note(item)));
  }
  return items.empty()
             ? ""
             : fmt::format("<details open><summary>{} ({})</summary><ul>{}</ul></details>\n",
                           heading, items.size(), html);
}

std::string overview_of(const Picture& picture) {
  std::map<std::string, int> subgraphs;
  for (const Picture::Box& box : picture.boxes) ++subgraphs[box.backend];
  std::string html;
  for (const auto& [backend, count] : subgraphs) {
    html += fmt::format(
        R"(<p><span class="key" style="background: {}"></span>{}: {} subgraph{}</p>)",
        colour_of(picture, backend), html_text(backend.empty() ? "no backend" : backend), count,
        count == 1 ? "" : "s");
  }
  double total_us = 0;
  double layout_us = 0;
  for (const profiler::Row& kernel : picture.kernels) {
    total_us += kernel.mean_us;
    if (kernel.nodes.empty()) layout_us += kernel.mean_us;
  }
  if (total_us > 0) {
    html += fmt::format("<p>{:.3g} ms a call, {:.2g} ms of it in changes of layout</p>",
                        total_us / 1000, layout_us / 1000);
  }

  std::vector<int> left_out;
  std::vector<int> timed;
  for (int i = 0; i < std::ssize(picture.items); ++i) {
    const Picture::Item& item = picture.items[i];
    if (!item.reasons.empty()) left_out.push_back(i);
    if (picture.leads_kernel(item)) timed.push_back(i);
  }
  std::ranges::stable_sort(timed, std::greater(),
                           [&](int i) { return picture.kernels[picture.items[i].kernel].mean_us; });
  return html +
         list_of(picture, "Left out", left_out,
                 [](const auto& item) { return item.reasons.back(); }) +
         list_of(picture, "Kernels, slowest first", timed,
                 [&](const auto& item) { return time_of(picture.kernels[item.kernel]); });
}

}  // namespace

std::string to_html(const Picture& picture) {
  const std::string svg = to_svg(picture);
  std::map<std::string_view, std::string> parts{{"title", html_text(picture.title)},
                                                {"drawing", svg.substr(svg.find("<svg"))},
                                                {"overview", overview_of(picture)}};
  std::string& details = parts["details"];
  for (int i = 0; i < std::ssize(picture.items); ++i) details += details_of(picture, i);

  // In one pass, so that a name which looks like a gap stays a name.
  std::string page;
  std::string_view rest = viewer_page;
  for (std::size_t gap = 0; (gap = rest.find("{{")) != std::string_view::npos;) {
    const std::size_t end = rest.find("}}", gap);
    page.append(rest.substr(0, gap)).append(parts.at(rest.substr(gap + 2, end - gap - 2)));
    rest.remove_prefix(end + 2);
  }
  return page.append(rest);
}

}  // namespace parton::cli
