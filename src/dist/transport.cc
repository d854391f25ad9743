#include "dist/transport.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <condition_variable>
#include <cstdlib>
#include <list>
#include <mpi.h>
#include <mutex>
#include <optional>
#include <thread>
#include <tuple>

#include "base/error.h"
#include "dist/mpi_calls.h"
#include "dist/roll_call.h"

namespace parton::dist {
namespace {

using namespace std::chrono_literals;

bool asks(int (*question)(int*)) {
  int answer = 0;
  question(&answer);
  return answer != 0;
}

int mpi_count(std::int64_t count) {
  require(count <= INT_MAX, "MPI cannot send {} elements at once, but at most {}", count, INT_MAX);
  return static_cast<int>(count);
}

MPI_Datatype type_of_size(std::size_t bytes) {
  return bytes == 8   ? MPI_UINT64_T
         : bytes == 4 ? MPI_UINT32_T
         : bytes == 2 ? MPI_UINT16_T
                      : MPI_UINT8_T;
}

MPI_Datatype type_of(DType dtype) {
  switch (dtype) {
    case DType::float32: return MPI_FLOAT;
    case DType::float64: return MPI_DOUBLE;
    case DType::int32: return MPI_INT32_T;
    case DType::int64: return MPI_INT64_T;
    default: return type_of_size(size_of(dtype));
  }
}

void add_bfloat16(void* terms, void* sums, int* count, MPI_Datatype* /*type*/) {
  constexpr std::int64_t block = 1024;
  std::array<float, block> term{};
  std::array<float, block> sum{};
  for (std::int64_t first = 0; first < *count; first += block) {
    const std::int64_t size = std::min(block, *count - first);
    std::uint16_t* const stored = static_cast<std::uint16_t*>(sums) + first;
    convert_elements(static_cast<std::uint16_t*>(terms) + first, DType::bfloat16, term.data(),
                     DType::float32, size);
    convert_elements(stored, DType::bfloat16, sum.data(), DType::float32, size);
    for (std::int64_t i = 0; i < block; ++i) sum[i] += term[i];
    convert_elements(sum.data(), DType::float32, stored, DType::bfloat16, size);
  }
}

Transport::Place place_in(MPI_Comm ranks) {
  Transport::Place place;
  check(MPI_Comm_rank(ranks, &place.rank));
  check(MPI_Comm_size(ranks, &place.size));
  return place;
}

// MPI_Finalize() starts by deleting the attributes of MPI_COMM_SELF.
void call_before_finalize(void (*function)()) {
  static void (*registered)() = nullptr;
  if (std::exchange(registered, function) != nullptr) return;
  const auto deleted = [](MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*state*/) {
    registered();
    return int{MPI_SUCCESS};
  };
  int key = 0;
  check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, deleted, &key, nullptr));
  check(MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr));
  check(MPI_Comm_free_keyval(&key));
}

}  // namespace

bool is_launched() {
  return asks(MPI_Initialized) ||
         std::ranges::any_of(std::array{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"},
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

struct Transport::Impl {
  struct Running {
    std::shared_ptr<Transfer> transfer;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  // The lock, for a call to MPI.
  std::unique_lock<std::mutex> turn() {
    std::unique_lock lock(mutex);
    require(!finished, "the program has called MPI_Finalize, so the ranks are no longer connected");
    return lock;
  }

  // It yields, for the sake of hosts with more ranks than cores, and in a long wait it sleeps.
  void poll_until(FunctionRef<bool()> is_done) {
    const auto start = std::chrono::steady_clock::now();
    for (RollCall::Wait wait;;) {
      const auto waited = std::chrono::steady_clock::now() - start;
      const bool is_long = waited >= 50ms;
      std::string complaint;
      {
        const auto lock = turn();
        if (is_done()) return;
        if (is_long) complaint = roll_call->attend(wait, waited);
      }
      if (!complaint.empty()) warn(complaint);
      is_long ? std::this_thread::sleep_for(50us) : std::this_thread::yield();
    }
  }

  void run(FunctionRef<int(MPI_Request*)> start) {
    MPI_Request request = MPI_REQUEST_NULL;
    {
      const auto lock = turn();
      check(start(&request));
    }
    poll_until([&] { return has_ended(request); });
  }

  // This needs the lock. A failure is kept for wait().
  void drop_finished() {
    running.remove_if([&](Running& entry) {
      int done = 0;
      if (const int status = MPI_Test(&entry.request, &done, MPI_STATUS_IGNORE)) failure = status;
      return done != 0;
    });
  }

  // MPI moves data only while it is being called.
  void keep_transfers_moving() {
    const auto is_wanted = [](const Running& entry) { return entry.transfer.use_count() > 1; };
    for (std::unique_lock lock(mutex); !stopping;) {
      drop_finished();
      if (std::ranges::any_of(running, is_wanted)) {
        wake.wait_for(lock, 200us);
      } else {
        wake.wait(lock);
      }
    }
  }

  void stop_thread() {
    if (!mover.joinable()) return;
    {
      const std::lock_guard lock(mutex);
      stopping = true;
    }
    wake.notify_one();
    mover.join();
  }

  bool owns_mpi = !asks(MPI_Initialized);
  MPI_Comm job = MPI_COMM_NULL;
  MPI_Comm host = MPI_COMM_NULL;
  MPI_Op bfloat16_sum = MPI_OP_NULL;
  Place in_job;
  Place on_host;
  std::vector<MPI_Comm> channels;
  std::optional<RollCall> roll_call;

  std::mutex mutex;
  std::condition_variable wake;
  std::list<Running> running;
  int failure = MPI_SUCCESS;
  bool stopping = false;
  bool finished = false;
  std::thread mover;
};

Transport::Transport(void (*before_finalize)()) : impl_(std::make_unique<Impl>()) {
  require(!asks(MPI_Finalized), "MPI cannot start again; keep one dist::Session for all of main()");
  int level = MPI_THREAD_SINGLE;
  check(impl_->owns_mpi ? MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level)
                        : MPI_Query_thread(&level));
  // One thread of Parton's calls it at any time, which the program's own calls know nothing of.
  require(level >= (impl_->owns_mpi ? MPI_THREAD_SERIALIZED : MPI_THREAD_MULTIPLE),
          "MPI has thread level {}; a program that starts it must ask for MPI_THREAD_MULTIPLE",
          level);
  check(MPI_Comm_dup(MPI_COMM_WORLD, &impl_->job));
  check(MPI_Comm_set_errhandler(impl_->job, MPI_ERRORS_RETURN));
  check(MPI_Comm_split_type(impl_->job, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &impl_->host));
  check(MPI_Op_create(add_bfloat16, /*commute=*/1, &impl_->bfloat16_sum));
  impl_->in_job = place_in(impl_->job);
  impl_->on_host = place_in(impl_->host);
  impl_->roll_call.emplace(impl_->job);
  call_before_finalize(before_finalize);
}

Transport::~Transport() {
  impl_->stop_thread();
  // MPI may still write to the buffers of a transfer that other ranks never joined.
  if (!impl_->running.empty()) std::ignore = impl_.release();
}

bool Transport::is_finished() const { return impl_->finished; }

void Transport::finish(bool may_finalize) {
  impl_->stop_thread();
  impl_->drop_finished();
  impl_->finished = true;
  impl_->roll_call->finish();
  if (impl_->owns_mpi && may_finalize) return check(MPI_Finalize());
  if (!impl_->running.empty()) return;
  for (MPI_Comm& channel : impl_->channels) check(MPI_Comm_free(&channel));
  check(MPI_Comm_free(&impl_->host));
  check(MPI_Comm_free(&impl_->job));
  check(MPI_Op_free(&impl_->bfloat16_sum));
}

void Transport::abort() {
  if (!asks(MPI_Finalized)) MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  std::_Exit(EXIT_FAILURE);
}

Transport::Place Transport::in_job() const { return impl_->in_job; }
Transport::Place Transport::on_host() const { return impl_->on_host; }

void Transport::allreduce(const void* own, void* result, std::int64_t count, DType dtype,
                          Reduction reduction) {
  MPI_Op op = reduction == Reduction::min   ? MPI_MIN
              : reduction == Reduction::max ? MPI_MAX
                                            : MPI_SUM;
  impl_->run([&](MPI_Request* request) {
    return MPI_Iallreduce(own, result, mpi_count(count), type_of(dtype), op, impl_->job, request);
  });
}

void Transport::broadcast(void* elements, std::int64_t count, std::size_t element_bytes, int root) {
  impl_->run([&](MPI_Request* request) {
    return MPI_Ibcast(elements, mpi_count(count), type_of_size(element_bytes), root, impl_->job,
                      request);
  });
}

void Transport::allgather(const void* own, void* all, std::span<const std::int64_t> counts,
                          std::size_t element_bytes) {
  std::vector<int> lengths;
  std::vector<int> starts{0};
  for (const std::int64_t count : counts) {
    lengths.push_back(mpi_count(count));
    starts.push_back(mpi_count(starts.back() + count));
  }
  MPI_Datatype type = type_of_size(element_bytes);
  impl_->run([&](MPI_Request* request) {
    return MPI_Iallgatherv(own, lengths[impl_->in_job.rank], type, all, lengths.data(),
                           starts.data(), type, impl_->job, request);
  });
}

void Transport::allgather_on_host(const void* own, void* all, std::size_t bytes) {
  const int count = mpi_count(static_cast<std::int64_t>(bytes));
  impl_->run([&](MPI_Request* request) {
    return MPI_Iallgather(own, count, MPI_BYTE, all, count, MPI_BYTE, impl_->host, request);
  });
}

int Transport::open_channel() {
  const auto lock = impl_->turn();
  check(MPI_Comm_dup(impl_->job, &impl_->channels.emplace_back()));
  if (!impl_->mover.joinable())
    impl_->mover = std::thread(&Impl::keep_transfers_moving, impl_.get());
  return static_cast<int>(impl_->channels.size()) - 1;
}

void Transport::start_sum(int channel, const std::shared_ptr<Transfer>& transfer) {
  transfer->sums.resize(transfer->own.size());
  const int count =
      mpi_count(std::ssize(transfer->own) / static_cast<int>(size_of(transfer->dtype)));
  const auto lock = impl_->turn();
  MPI_Request& request = impl_->running.emplace_back(Impl::Running{transfer}).request;
  check(MPI_Iallreduce(transfer->own.data(), transfer->sums.data(), count, type_of(transfer->dtype),
                       transfer->dtype == DType::bfloat16 ? impl_->bfloat16_sum : MPI_SUM,
                       impl_->channels.at(channel), &request));
  impl_->wake.notify_one();
}

void Transport::wait(const Transfer& transfer) {
  impl_->poll_until([&] {
    impl_->drop_finished();
    check(impl_->failure);
    return std::ranges::none_of(impl_->running, [&](const Impl::Running& entry) {
      return entry.transfer.get() == &transfer;
    });
  });
}

}  // namespace parton::dist
