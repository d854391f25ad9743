#pragma once

#include <type_traits>
#include <utility>

namespace parton {

template <class Signature>
class FunctionRef;

/// A parameter type for callbacks: it neither copies the callable nor allocates, so it must not
/// outlive the call that received it.
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  /// From a lambda, any other object that can be called, or a plain function.
  template <class F, std::enable_if_t<std::is_invocable_r_v<Result, const F&, Args...>, int> = 0>
  FunctionRef(const F& callable)
      : callable_(reinterpret_cast<const void*>(&callable)),
        call_([](const void* target, Args... args) -> Result {
          const auto& original = *reinterpret_cast<const F*>(const_cast<void*>(target));
          return static_cast<Result>(original(std::forward<Args>(args)...));
        }) {}

  Result operator()(Args... args) const { return call_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  Result (*call_)(const void*, Args...);
};

}  // namespace parton
