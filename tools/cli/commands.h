// The subcommands. Each returns the exit status.
#pragma once

#include "arguments.h"

namespace parton::cli {

int run(const Arguments& arguments);
int optimize(const Arguments& arguments);
int bench(const Arguments& arguments);
int profile(const Arguments& arguments);
int inspect(const Arguments& arguments);
int check_backend(const Arguments& arguments);
int list_backends(const Arguments& arguments);
int list_operators(const Arguments& arguments);

}  // namespace parton::cli
