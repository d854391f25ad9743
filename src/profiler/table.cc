#include "profiler/table.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

namespace parton::profiler {
namespace {

constexpr const char* unavailable = "unavailable";

// So that it stays on its line and moves no cursor.
std::string with_controls_spelled_out(const std::string& text) {
  std::string result;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    result += code < ' ' || code == 0x7F ? fmt::format("\\x{:02x}", code) : std::string(1, letter);
  }
  return result;
}

std::string cell_text(const Table::Cell& cell) {
  if (const auto* const text = std::get_if<std::string>(&cell))
    return with_controls_spelled_out(*text);
  const auto& [value, decimals] = std::get<Table::Number>(cell);
  if (!value) return unavailable;
  return decimals < 0 && std::abs(*value) < 1e4
             ? fmt::format("{:.4g}", *value)
             : fmt::format("{:.{}f}", *value, std::max(decimals, 0));
}

std::string csv_of(const Table::Cell& cell) {
  if (const auto* const number = std::get_if<Table::Number>(&cell)) {
    return number->value ? fmt::format("{:.9g}", *number->value) : unavailable;
  }
  const auto& text = std::get<std::string>(cell);
  const std::size_t first = text.find_first_not_of(' ');
  const bool is_formula =
      first != std::string::npos && text.find_first_of("=+-@\t\r\n", first) == first;
  std::string quoted = is_formula ? "\"'" : "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

std::size_t width_of(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

std::string joined(const std::vector<std::string>& parts, const char* separator) {
  return fmt::to_string(fmt::join(parts, separator));
}

std::string json_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string Table::to_text() const {
  std::vector<std::size_t> widths(rows_[0].size());
  for (const std::vector<Cell>& row : rows_) {
    for (std::size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], width_of(cell_text(row[i])));
  }
  std::string table;
  for (const std::vector<Cell>& row : rows_) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string text = cell_text(row[i]);
      const std::string padding(widths[i] - width_of(text), ' ');
      table += std::holds_alternative<Number>(rows_.back()[i]) ? padding + text : text + padding;
      table += "  ";
    }
    table.erase(table.find_last_not_of(' ') + 1);
    table += '\n';
  }
  return table;
}

std::string Table::to_csv() const {
  std::string csv;
  for (const std::vector<Cell>& row : rows_) {
    for (const Cell& cell : row) csv += csv_of(cell) + (&cell == &row.back() ? '\n' : ',');
  }
  return csv;
}

}  // namespace parton::profiler
