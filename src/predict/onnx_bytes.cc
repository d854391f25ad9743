#include "predict/onnx_bytes.h"

#include <cerrno>
#include <sys/mman.h>
#include <system_error>
#include <unistd.h>

#include <protozero/types.hpp>
#include <protozero/varint.hpp>

#include "base/error.h"

namespace parton::predict {
namespace {

// The tag of ir_version, which writers put first. Neither JSON nor a list of arrays starts so.
constexpr char onnx_start = 0x08;

// In a file that was cut short, a field's length leads out of the caller's buffer. The kernel
// reports memory that cannot be read, where reading it here would end the process.
bool is_readable(const char* start, std::size_t count) {
  const int sink = memfd_create("parton", MFD_CLOEXEC);
  require(sink >= 0, "cannot measure the ONNX model: {}", std::generic_category().message(errno));
  const ssize_t written = write(sink, start, count);
  close(sink);
  return written >= 0 && static_cast<std::size_t>(written) == count;
}

// A zero byte ends a varint, so this stays inside a C string.
std::uint64_t next_varint(const char*& at) {
  return protozero::decode_varint(&at, at + protozero::max_varint_length);
}

// No field has the tag 0, so the zero that ends a C string is the first one between two fields.
std::string_view up_to_terminator(const char* model) try {
  using protozero::pbf_wire_type;
  const char* at = model;
  while (*at != '\0') {
    const auto type = static_cast<pbf_wire_type>(next_varint(at) % 8);
    bool is_whole = type == pbf_wire_type::varint || type == pbf_wire_type::length_delimited;
    is_whole = is_whole && is_readable(at, 1);
    const std::uint64_t number = is_whole ? next_varint(at) : 0;
    const std::uint64_t length = type == pbf_wire_type::varint ? 0 : number;
    if (!is_whole || length >= INT32_MAX || !is_readable(at, length + 1)) {
      throw protozero::end_of_buffer_exception();
    }
    at += length;
  }
  return {model, at};
} catch (const protozero::exception&) {
  fail("the ONNX model is cut short, or no zero byte follows it; give its size in param_size");
}

}  // namespace

std::optional<std::string_view> find_onnx_bytes(const char* model, const char* params,
                                                std::size_t param_size) {
  const bool has_params = params != nullptr && param_size > 0;
  const bool is_model_onnx = model != nullptr && model[0] == onnx_start;
  if (has_params && params[0] == onnx_start) {
    require(is_model_onnx || model == nullptr || model[0] == '\0',
            "param_bytes is an ONNX model, so symbol_json_str must be that too, or empty");
    return std::string_view(params, param_size);
  }
  if (!is_model_onnx) return std::nullopt;
  require(!has_params, "an ONNX model holds its own parameters, so param_bytes must be empty");
  return param_size > 0 ? std::string_view(model, param_size) : up_to_terminator(model);
}

}  // namespace parton::predict
