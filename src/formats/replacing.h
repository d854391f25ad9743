// Putting new files in the place of old ones, all at one instant.
#pragma once

#include <filesystem>
#include <vector>

namespace parton {

struct FileReplacement {
  std::filesystem::path target;
  std::filesystem::path fresh;  ///< In the same folder.
};

/// Moves each fresh file to its target, and syncs the folders. If it throws, the targets read as
/// they did. The first file must be one without which nobody reads the others.
void replace_files(const std::vector<FileReplacement>& files);

/// Where the user's symbolic links lead, so that writing keeps them.
std::filesystem::path file_behind_links(std::filesystem::path file);

/// A hidden name that no other thread or process takes.
std::filesystem::path unused_name_beside(const std::filesystem::path& file);
std::filesystem::path folder_of(const std::filesystem::path& file);

}  // namespace parton
