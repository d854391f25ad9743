// What the files that call MPI share.
#pragma once

#include <mpi.h>
#include <string>

#include "base/error.h"

namespace parton::dist {

inline void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::string text(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail("MPI failed: {}", text.substr(0, length));
}

inline bool has_ended(MPI_Request& request) {
  int done = 0;
  check(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
  return done != 0;
}

}  // namespace parton::dist
