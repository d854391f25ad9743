#include "generator/source.h"

#include <algorithm>

#include <parton/error.h>

namespace parton::opencl {
namespace {

// Adds `item` if it is new.
template <class T>
std::size_t number_in(std::vector<T>& items, const T& item) {
  const auto place = static_cast<std::size_t>(std::ranges::find(items, item) - items.begin());
  if (place == items.size()) items.push_back(item);
  return place;
}

}  // namespace

std::size_t Kernel::argument_bytes() const {
  std::size_t bytes = 16 * accesses.size();
  for (const Scalar& scalar : scalars) {
    const std::size_t size = std::max<std::size_t>(size_of(scalar.dtype), 4);
    bytes = (bytes + size - 1) / size * size + size;
  }
  return bytes;
}

Kernel Source::of(const Step& step, const std::vector<Buffer>& buffers,
                  const std::vector<bool>& needed, const Target& target) {
  Source source(step, buffers, needed, target);
  source.kernel_.groups = step.write(source);
  source.kernel_.source = helpers_for(source.body_) + source.signature() + source.body_ + "}\n";
  return std::move(source.kernel_);
}

std::string Source::signature() const {
  std::string parameters;
  std::string offsets;
  for (std::size_t i = 0; i < kernel_.accesses.size(); ++i) {
    const Kernel::Access& access = kernel_.accesses[i];
    parameters +=
        filled("\n    global $0$1* buffer$2, long offset$2,", access.is_written ? "" : "const ",
               type_name(buffers_[access.buffer].dtype), i);
    offsets += filled("  buffer$0 += offset$0;\n", i);
  }
  for (std::size_t i = 0; i < scalar_names_.size(); ++i) {
    parameters += filled("\n    $0 $1,", type_name(kernel_.scalars[i].dtype), scalar_names_[i]);
  }
  parameters.pop_back();
  return filled("\nkernel __attribute__((reqd_work_group_size($0, 1, 1))) void $1($2) {\n$3",
                group_size(), kernel_name, parameters, offsets);
}

void Source::append(std::string_view lines) {
  while (!lines.empty()) {
    const std::string_view line = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(std::min(lines.size(), line.size() + 1));
    const std::size_t start = line.find_first_not_of(' ');
    if (start == std::string_view::npos) continue;
    body_.append(2 * scopes_.size(), ' ').append(line.substr(start)) += '\n';
  }
}

void Source::block(const std::string& head, FunctionRef<void()> body) {
  append(head + " {");
  scopes_.emplace_back();
  body();
  scopes_.pop_back();
  append("}");
}

Index Source::for_each_index(FunctionRef<void()> body) {
  write("const int index = get_global_id(0);");
  block("if (index < " + argument("count", step_.count) + ")", body);
  return divide_up(step_.count, group_size());
}

std::string Source::argument(const std::string& name, const Scalar& value) {
  if (number_in(scalar_names_, name) == kernel_.scalars.size()) kernel_.scalars.push_back(value);
  return name;
}

std::string Source::argument(const std::string& name, Index value) {
  return argument(name, Scalar::of(static_cast<std::int32_t>(value)));
}

std::string Source::pointer(Kernel::Access access) {
  std::vector<Kernel::Access>& all = kernel_.accesses;
  auto known = std::ranges::find(all, access.buffer, &Kernel::Access::buffer);
  if (known == all.end()) known = all.insert(known, access);
  known->is_elementwise &= access.is_elementwise;
  return filled("buffer$0", known - all.begin());
}

std::string Source::define(DType dtype, const std::string& key,
                           FunctionRef<std::string()> formula) {
  for (const auto& scope : scopes_) {
    if (const auto found = scope.find(key); found != scope.end()) return found->second;
  }
  const std::string name = filled("v$0", variables_++);
  write("const $0 $1 = $2;", type_name(dtype), name, formula());
  return scopes_.back()[key] = name;
}

std::string Source::define(DType dtype, const std::string& formula) {
  return define(dtype, type_name(dtype) + formula, [&] { return formula; });
}

// Layouts that divide one coordinate by the same extent share the quotient.
void Source::add_strides(const Layout& part, std::string rest, const std::string& name,
                         std::string& sum) {
  const auto moves = [](const Layout::Axis& axis) { return axis.stride != 0; };
  const auto first = std::ranges::find_if(part.axes, moves) - part.axes.begin();
  for (auto i = std::ssize(part.axes) - 1; i >= first; --i) {
    const Layout::Axis axis = part.axes[i];
    const auto named = [&](const char* role) { return filled("$0_$1$2", name, role, i); };
    const std::string whole = rest;
    if (i > 0) {
      rest = define(DType::int32, filled("$0 / $1", whole, axis.extent), [&] {
        const auto [factor, shift] = reciprocal_of(axis.extent);
        return find_function("quotient")
            ->spelled(DType::int32,
                      {whole, argument(named("factor"), factor), argument(named("shift"), shift)});
      });
    }
    if (!moves(axis)) continue;
    const auto remainder = [&] {
      return filled("$0 - $1 * $2", whole, rest, argument(named("extent"), axis.extent));
    };
    sum += sum.empty() ? "(uint)" : " + (uint)";
    sum += i == 0 ? whole : define(DType::int32, filled("$0 % $1", whole, axis.extent), remainder);
    if (axis.stride != 1) sum += " * " + argument(named("stride"), axis.stride);
  }
}

std::string Source::locate(const Layout& layout, const Coordinates& at) {
  if (at.size() == 1 && layout.is_dense()) return at[0].name;
  Extents extents;
  for (const Coordinate& coordinate : at) extents.push_back(coordinate.extent);
  const std::optional<std::vector<Layout>> parts = layout.split(extents);
  if (!parts) throw Error("opencl cannot index a tensor by its kernel's coordinates");
  const std::string name = filled("layout$0", number_in(split_layouts_, {*parts, layout.offset}));
  std::string sum = layout.offset == 0 ? "" : argument(name + "_offset", layout.offset);
  for (std::size_t i = 0; i < at.size(); ++i) {
    add_strides((*parts)[i], at[i].name, filled("$0_$1", name, i), sum);
  }
  return sum.empty() ? "0" : define(DType::int32, sum);
}

std::string Source::evaluate(const Term& term, const Coordinates& at, Evaluated& evaluated) {
  std::string& name = evaluated[&term];
  if (!name.empty()) return name;
  if (term.kind == Term::Kind::load && registers_.contains(term.buffer)) {
    return registers_.at(term.buffer);
  }
  std::vector<std::string> operands;
  operands.reserve(term.operands.size());
  for (const Expr& operand : term.operands) operands.push_back(evaluate(*operand, at, evaluated));
  const auto formula = [&] {
    const DType from = term.operands.back()->dtype;
    if (term.kind == Term::Kind::cast) return spelled_cast(operands[0], from, term.dtype);
    if (term.kind == Term::Kind::function) return term.function->spelled(from, operands);
    const std::string element = filled(
        "$0[$1]", pointer({term.buffer, false, in_epilogue_ && is_dense_load(term)}), operands[0]);
    return operands.size() == 1 ? element : filled("$0 ? $1 : 0", operands[1], element);
  };
  switch (term.kind) {
    case Term::Kind::literal:
      return name = argument(filled("literal$0", number_in(literals_, &term)), term.scalar);
    case Term::Kind::position: return name = locate(term.layout, at);
    default: return name = define(term.dtype, formula());
  }
}

std::string Source::evaluate(const Expr& x, const Coordinates& at) {
  Evaluated evaluated;
  return evaluate(*x, at, evaluated);
}

// Every load comes before the first store, so that an output may be at an input's address.
void Source::finish(const std::string& index, const std::vector<std::string>& results) {
  const Coordinates at{{index, step_.count}};
  std::vector<std::string> stores;
  const auto keep = [&](int buffer, const std::string& value, const Expr& place) {
    registers_[buffer] = value;
    if (!needed_[buffer]) return;
    const std::string where = place ? evaluate(place, at) : index;
    stores.push_back(filled("$0[$1] = $2;", pointer({buffer, true, !place}), where, value));
  };
  in_epilogue_ = true;
  for (std::size_t i = 0; i < results.size(); ++i) keep(step_.results[i], results[i], nullptr);
  for (const auto& [buffer, value, place] : step_.epilogue)
    keep(buffer, evaluate(value, at), place);
  in_epilogue_ = false;
  registers_.clear();
  for (const std::string& store : stores) append(store);
}

}  // namespace parton::opencl
