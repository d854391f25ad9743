// Any PAPI event. Each component gets an event set of its own; the processor's gets one for each
// thread, so that workers are counted.
#include <algorithm>
#include <bit>
#include <cmath>
#include <condition_variable>
#include <linux/perf_event.h>
#include <map>
#include <mutex>
#include <papi.h>
#include <set>
#include <sys/syscall.h>
#include <unistd.h>

#include <parton/threads.h>

#include "base/error.h"
#include "base/text.h"
#include "profiler/collectors.h"

namespace parton::profiler {
namespace {

unsigned long own_thread() { return gettid(); }

int start_library() {
  static const int status = [] {
    if (PAPI_is_initialized() != PAPI_NOT_INITED) return PAPI_OK;  // The application uses it too.
    const int version = PAPI_library_init(PAPI_VER_CURRENT);
    if (version != PAPI_VER_CURRENT) return version < 0 ? version : PAPI_EINVAL;
    return PAPI_thread_init(own_thread);
  }();
  return status;
}

std::vector<unsigned long> threads_of_process() {
  std::vector<unsigned long> threads;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/task", missing)) {
    threads.push_back(parse_integer(entry.path().filename().string()).value_or(0));
  }
  return threads;
}

std::string explain(int status) {
  switch (status) {
    case PAPI_EPERM:
      return "no permission; run as root, or have kernel.perf_event_paranoid set to 2 or less";
    case PAPI_ENOEVNT:
    case PAPI_ENOSUPP:
      return "this machine has no hardware counter for it, as is usual on virtual machines; try "
             "perf::TASK-CLOCK or perf::PAGE-FAULTS, or measure on the host";
    case PAPI_ECNFLCT:
    case PAPI_ECOUNT:
    case PAPI_EMULPASS:
      return "it cannot be counted together with the events before it; ask for it in another run";
    case PAPI_EISRUN: return "another profile is counting with PAPI; take one at a time";
    default: return fmt::format("PAPI says: {}", PAPI_strerror(status));
  }
}

// Why the component that a name belongs to is switched off, if it is.
std::optional<std::string> disabled_component(const std::string& name) {
  const std::size_t end = name.find(":::");
  const std::string wanted = end == std::string::npos ? "perf_event" : name.substr(0, end);
  for (int index = 0; index < PAPI_num_components(); ++index) {
    const PAPI_component_info_t& info = *PAPI_get_component_info(index);
    if (info.name != wanted) continue;
    if (info.disabled == 0) return std::nullopt;
    return fmt::format("PAPI's {} component is disabled ({}); papi_component_avail says more",
                       wanted, trim(info.disabled_reason));
  }
  return fmt::format("no such event: this PAPI has no {} component; use a build of it that has",
                     wanted);
}

// PAPI does not say which events are levels, so their components and names have to.
MetricInfo::Kind kind_of(const std::string& component, const std::string& event) {
  constexpr std::array sensors{"nvml",         "rocm_smi",      "coretemp",    "lmsensors",
                               "micpower",     "host_micpower", "sensors_ppc", "powercap",
                               "powercap_ppc", "rapl",          "libmsr"};
  const std::string name = lower_case(event);
  const bool accumulates =
      name.find("energy") != std::string::npos || name.find("ecc") != std::string::npos;
  return std::ranges::count(sensors, component) > 0 && !accumulates ? MetricInfo::Kind::gauge
                                                                    : MetricInfo::Kind::counter;
}

// These happen only in the kernel, so in user mode they would read 0.
bool needs_kernel_mode(const std::string& event) {
  const std::string name = lower_case(event);
  return name.find("switches") != std::string::npos ||
         name.find("migrations") != std::string::npos || name == "cs" ||
         name.find("::cs") != std::string::npos;
}

bool may_count_kernel_mode() {
  perf_event_attr event{};
  event.type = PERF_TYPE_SOFTWARE;
  event.size = sizeof event;
  const long descriptor = syscall(SYS_perf_event_open, &event, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
  return descriptor >= 0 && close(static_cast<int>(descriptor)) == 0;
}

bool is_perf_event(int component) {
  return std::string_view(PAPI_get_component_info(component)->name) == "perf_event";
}

class EventSet {
 public:
  EventSet() = default;
  EventSet(const EventSet&) = delete;
  EventSet& operator=(const EventSet&) = delete;
  ~EventSet() {
    if (handle_ == PAPI_NULL) return;
    PAPI_stop(handle_, nullptr);
    PAPI_cleanup_eventset(handle_);
    PAPI_destroy_eventset(&handle_);
  }

  // An event that PAPI lists may still fail to start.
  int start(int component, unsigned long thread, const std::vector<int>& events) {
    int status = PAPI_create_eventset(&handle_);
    if (status == PAPI_OK) status = assign_to(component);
    if (status == PAPI_OK && thread != own_thread()) status = PAPI_attach(handle_, thread);
    for (const int event : events) {
      if (status == PAPI_OK) status = PAPI_add_event(handle_, event);
    }
    return status == PAPI_OK ? PAPI_start(handle_) : status;
  }

  bool read(std::vector<long long>& values) const {
    return PAPI_read(handle_, values.data()) == PAPI_OK;
  }

 private:
  // A set takes its component's default domain, which is user mode. PAPI changes a set's own
  // domain only where it can open a hardware counter.
  int assign_to(int component) const {
    const int usual = PAPI_get_component_info(component)->default_domain;
    const bool widens = is_perf_event(component) && may_count_kernel_mode();
    if (widens) PAPI_set_cmp_domain(PAPI_DOM_USER | PAPI_DOM_KERNEL, component);
    const int status = PAPI_assign_eventset_component(handle_, component);
    if (widens) PAPI_set_cmp_domain(usual, component);
    return status;
  }

  int handle_ = PAPI_NULL;
};

class Component {
 public:
  // If the event cannot join the others, they go on without it.
  int add(int index, int event) {
    events_.push_back(event);
    const int status = restart(index);
    if (status == PAPI_OK) return status;
    events_.pop_back();
    restart(index);
    return status;
  }

  std::size_t size() const { return events_.size(); }

  std::vector<double> read() const {
    std::vector<double> totals(events_.size());
    std::vector<long long> values(events_.size());
    for (const std::unique_ptr<EventSet>& set : sets_) {
      const bool was_read = set->read(values);
      for (std::size_t i = 0; i < totals.size(); ++i) {
        totals[i] += !was_read     ? NAN
                     : is_real_[i] ? std::bit_cast<double>(values[i])
                                   : static_cast<double>(values[i]);
      }
    }
    return totals;
  }

 private:
  int restart(int index) {
    sets_.clear();
    is_real_.clear();
    for (const int event : events_) {
      PAPI_event_info_t info{};
      is_real_.push_back(PAPI_get_event_info(event, &info) == PAPI_OK &&
                         info.data_type == PAPI_DATATYPE_FP64);
    }
    if (events_.empty()) return PAPI_OK;
    const PAPI_component_info_t& component = *PAPI_get_component_info(index);
    if (!is_perf_event(index)) return start_set(index, own_thread());
    const int status = attach_to_all_threads(index);
    // PAPI attaches only where it can open a hardware counter. Elsewhere each worker starts a set,
    // which another thread can read because the reading goes through the kernel.
    if (status != PAPI_ENOEVNT || component.fast_counter_read != 0) return status;
    sets_.clear();
    return start_on_workers(index);
  }

  int start_set(int index, unsigned long thread) {
    auto set = std::make_unique<EventSet>();
    const int status = set->start(index, thread, events_);
    if (status == PAPI_OK) sets_.push_back(std::move(set));
    return status;
  }

  int attach_to_all_threads(int index) {
    for (const unsigned long thread : threads_of_process()) {
      const int status = start_set(index, thread);
      const bool has_ended =
          status != PAPI_OK && std::ranges::count(threads_of_process(), thread) == 0;
      if (status != PAPI_OK && !has_ended) return status;
    }
    return sets_.empty() ? PAPI_ESYS : PAPI_OK;
  }

  // Each task waits for the others, so that every worker takes one.
  int start_on_workers(int index) {
    const int workers = num_threads();
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
    std::mutex mutex;
    std::condition_variable arrival;
    std::set<int> arrived;
    int status = PAPI_OK;
    parallel_for(workers, workers, [&](std::int64_t /*task*/, int worker) {
      std::unique_lock lock(mutex);
      if (arrived.insert(worker).second && status == PAPI_OK)
        status = start_set(index, own_thread());
      arrival.notify_all();
      arrival.wait_until(lock, deadline, [&] { return std::ssize(arrived) == workers; });
    });
    return status;
  }

  std::vector<int> events_;
  std::vector<bool> is_real_;
  std::vector<std::unique_ptr<EventSet>> sets_;
};

class PapiCollector final : public MetricCollector {
 public:
  std::optional<MetricInfo> add(const std::string& name) override {
    if (!lock_) return MetricInfo{.unavailable = explain(PAPI_EISRUN)};
    if (const int status = start_library(); status != PAPI_OK) {
      return MetricInfo{.unavailable =
                            fmt::format("PAPI did not start: {}", PAPI_strerror(status))};
    }
    int event = 0;
    if (PAPI_event_name_to_code(name.c_str(), &event) != PAPI_OK) {
      return MetricInfo{
          .unavailable = fmt::format(
              "{}; {}",
              disabled_component(name).value_or("no such event; papi_native_avail lists PAPI's"),
              other_metrics)};
    }
    const int index = PAPI_get_event_component(event);
    if (index >= 0 && is_perf_event(index) && needs_kernel_mode(name) && !may_count_kernel_mode()) {
      return MetricInfo{
          .unavailable =
              "no permission to count in the kernel, where it happens; run as root, "
              "have kernel.perf_event_paranoid set to 1, or use os::context_switches"};
    }
    const int status = index < 0 ? index : components_[index].add(index, event);
    if (status != PAPI_OK) return MetricInfo{.unavailable = explain(status)};
    places_.emplace_back(index, components_[index].size() - 1);
    return MetricInfo{kind_of(PAPI_get_component_info(index)->name, name)};
  }

  void read(std::span<double> values) override {
    for (const auto& [index, component] : components_) {
      const std::vector<double> totals = component.read();
      for (std::size_t i = 0; i < values.size(); ++i) {
        if (places_[i].first == index) values[i] = totals[places_[i].second];
      }
    }
  }

 private:
  inline static std::mutex in_use;  // PAPI runs one set for each thread and component.

  std::unique_lock<std::mutex> lock_{in_use, std::try_to_lock};
  std::map<int, Component> components_;
  std::vector<std::pair<int, std::size_t>> places_;  // Each metric's component, and place in it.
};

}  // namespace

std::unique_ptr<MetricCollector> papi_collector() { return std::make_unique<PapiCollector>(); }

}  // namespace parton::profiler
