// Energy and clock frequency, from Linux's powercap and cpufreq files.
#include <cmath>
#include <fstream>

#include "base/error.h"
#include "base/text.h"
#include "profiler/collectors.h"

namespace parton::profiler {
namespace {

namespace fs = std::filesystem;

double number_in(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return parse_real(word).value_or(NAN);
}

// The folders in `parent` that hold `file`.
std::vector<fs::path> folders_with(const fs::path& parent, const fs::path& file) {
  std::vector<fs::path> folders;
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent, missing)) {
    if (fs::exists(entry.path() / file, missing)) folders.push_back(entry.path());
  }
  return folders;
}

class SysfsCollector final : public MetricCollector {
 public:
  explicit SysfsCollector(fs::path root) : root_(std::move(root)) {}

  std::optional<MetricInfo> add(const std::string& name) override {
    if (name == "powercap::energy_joules")
      return offer(MetricInfo::Kind::counter, open_energy(), &SysfsCollector::joules);
    if (name == "cpufreq::megahertz")
      return offer(MetricInfo::Kind::gauge, open_frequency(), &SysfsCollector::megahertz);
    return std::nullopt;
  }

  void read(std::span<double> values) override {
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = (this->*readers_[i])();
  }

 private:
  using Reader = double (SysfsCollector::*)();
  struct Package {
    fs::path file;
    double range;
    double latest;
  };

  MetricInfo offer(MetricInfo::Kind kind, std::string problem, Reader reader) {
    if (problem.empty()) readers_.push_back(reader);
    return {kind, std::move(problem)};
  }

  // Other zones are parts of a package, or a second view of one.
  std::string open_energy() {
    const fs::path parent = root_ / "class/powercap";
    for (const fs::path& zone : folders_with(parent, "energy_uj")) {
      std::string kind;
      std::ifstream(zone / "name") >> kind;
      if (!kind.starts_with("package") ||
          zone.filename().string().find("mmio") != std::string::npos) {
        continue;
      }
      const fs::path file = zone / "energy_uj";
      packages_.push_back({file, number_in(zone / "max_energy_range_uj"), number_in(file)});
      if (std::isnan(packages_.back().latest)) {
        return fmt::format("no permission to read {}; run as root, or have it made readable",
                           file.string());
      }
    }
    if (!packages_.empty()) return "";
    return fmt::format(
        "{} has no energy counter, as on most virtual machines; measure on the host, with the "
        "intel_rapl_msr module loaded",
        parent.string());
  }

  std::string open_frequency() {
    const fs::path parent = root_ / "devices/system/cpu/cpufreq";
    policies_ = folders_with(parent, "scaling_cur_freq");
    if (!policies_.empty()) return "";
    return fmt::format("{} has no frequency, as on most virtual machines; measure on the host",
                       parent.string());
  }

  double joules() {
    for (Package& package : packages_) {
      const double now = number_in(package.file);
      microjoules_ +=
          now - package.latest + (now < package.latest ? package.range : 0);  // It wraps.
      package.latest = now;
    }
    return microjoules_ / 1e6;
  }

  double megahertz() {
    double kilohertz = 0;
    for (const fs::path& policy : policies_) kilohertz += number_in(policy / "scaling_cur_freq");
    return kilohertz / static_cast<double>(policies_.size()) / 1000;
  }

  fs::path root_;
  std::vector<Reader> readers_;
  std::vector<Package> packages_;
  std::vector<fs::path> policies_;
  double microjoules_ = 0;
};

}  // namespace

std::unique_ptr<MetricCollector> sysfs_collector(const fs::path& root) {
  return std::make_unique<SysfsCollector>(root);
}

}  // namespace parton::profiler
