// Rows of cells as a table or as CSV. Users' text stays text in both.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <nlohmann/json_fwd.hpp>

namespace parton::profiler {

class Table {
 public:
  /// A number that is missing reads "unavailable".
  struct Number {
    std::optional<double> value;
    int decimals = 0;  ///< In the table. If it is negative, as many as the value needs.
  };
  using Cell = std::variant<std::string, Number>;

  explicit Table(const std::vector<std::string>& header) : rows_{{header.begin(), header.end()}} {}
  void add(std::vector<Cell> row) { rows_.push_back(std::move(row)); }

  std::string to_text() const;
  std::string to_csv() const;

 private:
  std::vector<std::vector<Cell>> rows_;
};

std::string joined(const std::vector<std::string>& parts, const char* separator);

using Json = nlohmann::ordered_json;
/// Bytes that are not UTF-8 become U+FFFD.
std::string json_text(const Json& json, int indent);

}  // namespace parton::profiler
