#include "base/error.h"

#include <algorithm>
#include <iostream>
#include <mutex>
#include <new>
#include <numeric>
#include <utility>

#include <fmt/ranges.h>

#include "base/process_mutex.h"
#include "base/text.h"

namespace parton {
namespace {

struct Warnings {
  ProcessMutex mutex;
  WarningHandler handler;
};

Warnings& warnings() {
  static Warnings& instance = *new Warnings;  // Static objects may warn as they end.
  return instance;
}

template <class Kind>
struct Located final : Kind, ErrorLocation {
  explicit Located(const ErrorLocation& location)
      : Kind(location.text()), ErrorLocation(location) {}
};

template <class Kind>
using Unlocated = Kind;

template <template <class> class Form, class Description>
[[noreturn]] void rethrow_as(const Description& description) {
  if (is_out_of_memory()) throw Form<OutOfMemory>(description);
  try {
    throw;
  } catch (const DeviceError&) {
    throw Form<DeviceError>(description);
  } catch (const InvalidValue&) {
    throw Form<InvalidValue>(description);
  } catch (...) {
    throw Form<Error>(description);
  }
}

// How many letters must be added, dropped, replaced or swapped with a neighbour. Case is ignored.
std::size_t edit_distance(std::string_view first, std::string_view second) {
  const std::string a = lower_case(first);
  const std::string b = lower_case(second);
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<std::size_t> above = row;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const std::vector<std::size_t> two_above = std::exchange(above, row);
    ++row[0];
    for (std::size_t j = 0; j < b.size(); ++j) {
      row[j + 1] = std::min({above[j + 1] + 1, row[j] + 1, above[j] + (a[i] == b[j] ? 0 : 1)});
      if (i > 0 && j > 0 && a[i] == b[j - 1] && a[i - 1] == b[j]) {
        row[j + 1] = std::min(row[j + 1], two_above[j - 1] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

WarningHandler set_warning_handler(WarningHandler handler) {
  const std::lock_guard lock(warnings().mutex);
  return std::exchange(warnings().handler, std::move(handler));
}

void warn(const std::string& message) {
  std::unique_lock lock(warnings().mutex);
  const WarningHandler handler = warnings().handler;
  lock.unlock();
  if (handler) {
    handler(message);
  } else {
    std::cerr << "parton: warning: " + message + "\n";
  }
}

std::string current_exception_text() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return "out of memory";
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "an exception that is no std::exception";
  }
}

bool is_out_of_memory() {
  try {
    throw;
  } catch (const OutOfMemory&) {
    return true;
  } catch (const std::bad_alloc&) {
    return true;
  } catch (...) {
    return false;
  }
}

void rethrow_saying(const std::string& message) { rethrow_as<Unlocated>(message); }

void rethrow_at(const ErrorLocation& location) { rethrow_as<Located>(location); }

std::string join(const std::vector<std::string>& items) {
  return items.empty() ? "none" : fmt::format("{}", fmt::join(items, ", "));
}

std::string suggest(std::string_view name, const std::vector<std::string>& candidates) {
  constexpr std::size_t longest_name = 200;
  if (name.size() > longest_name) return "";
  std::size_t best_distance = std::min<std::size_t>(name.size() / 3, 2) + 1;
  std::string suggestion;
  for (const std::string& candidate : candidates) {
    const std::size_t distance = edit_distance(name, candidate);
    if (distance >= best_distance) continue;
    best_distance = distance;
    suggestion = "; did you mean '" + candidate + "'?";
  }
  return suggestion;
}

}  // namespace parton
