// Hides the differences between Catch2's versions 2 and 3.
#pragma once

#include <string>

#if __has_include(<catch2/catch_all.hpp>)
#include <catch2/catch_all.hpp>

using Catch::Approx;

/// Matches a message that holds `part`.
inline auto says(const std::string& part) { return Catch::Matchers::ContainsSubstring(part); }
#else
#include <catch2/catch.hpp>

inline auto says(const std::string& part) { return Catch::Matchers::Contains(part); }
#endif
