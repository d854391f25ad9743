// The subcommands. Each returns the exit status.
#pragma once

#include <set>

#include "arguments.h"

namespace parton::cli {

int run(const Arguments& arguments);
int optimize(const Arguments& arguments);
int generate_text(const Arguments& arguments);
int bench(const Arguments& arguments);
int profile(const Arguments& arguments);
int inspect(const Arguments& arguments);
/// For inspect: the file's graph, with what shapes are known, and the names of its inputs.
int draw(const Arguments& given, Symbol graph, std::set<std::string> inputs);
int check_backend(const Arguments& arguments);
int list_backends(const Arguments& arguments);
int list_operators(const Arguments& arguments);

}  // namespace parton::cli
