// Owning libzip's handles.
#pragma once

#include <memory>

#include <zip.h>

#include <parton/error.h>

namespace parton::zip {

template <auto release>
struct Release {
  void operator()(auto* handle) const { release(handle); }
};
using Archive = std::unique_ptr<zip_t, Release<zip_discard>>;
using Member = std::unique_ptr<zip_file_t, Release<zip_fclose>>;
using Source = std::unique_ptr<zip_source_t, Release<zip_source_free>>;

inline void check(bool succeeded, zip_t* archive) {
  if (!succeeded) throw Error(zip_strerror(archive));
}

}  // namespace parton::zip
