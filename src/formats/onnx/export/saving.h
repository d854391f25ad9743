// A finished draft as files.
#pragma once

#include <filesystem>

#include "formats/onnx/export/draft.h"

namespace parton::onnx::exporting {

/// The weights go to FILE.data if `external_data` is set, or if one file cannot hold them.
void save(const Draft& draft, const std::filesystem::path& file, bool external_data);

}  // namespace parton::onnx::exporting
