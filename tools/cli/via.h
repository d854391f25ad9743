// Running a command on another machine, through the standard streams of any transport.
#pragma once

#include <string>
#include <vector>

#include <parton/function_ref.h>

#include "arguments.h"

namespace parton::cli {

/// What the transport is told to run.
inline constexpr const char* serve_command = "via-server";

/// Sends the command line, the model and the inputs, and takes the results. Returns the exit
/// status.
int run_via(const Arguments& arguments, const std::vector<std::string>& command_line);

/// Changes parsed arguments so that they name the files that came with them.
using Redirect = FunctionRef<void(Arguments&)>;
/// The other end. `execute` parses and runs a command line.
int serve(FunctionRef<void(const std::vector<std::string>&, Redirect)> execute);

}  // namespace parton::cli
