#include "commands/json.hpp"

#include <cmath>

#include "ckpt/walk.hpp"

namespace ckpt::commands {
namespace {

Json scalar_json(Value value) {
  switch (value.kind()) {
    case Kind::none: return nullptr;
    case Kind::boolean: return value.as_bool();
    case Kind::integer: return value.as_integer();
    case Kind::real: return number_json(value.as_real());
    case Kind::string: return value.text();
    default: return repr(value);
  }
}

}  // namespace

Json number_json(double number) {
  if (std::isnan(number)) return "nan";
  if (std::isinf(number)) return number > 0 ? "inf" : "-inf";
  return number;
}

Json value_json(Value value) {
  if (!value.is_sequence()) return scalar_json(value);
  Json items = Json::array();
  for (const Value item : value.items()) items.push_back(scalar_json(item));
  return items;
}

Json files_json(std::span<const FileEntry> files) {
  Json list = Json::array();
  for (const FileEntry& file : files) list.push_back({{"name", file.name}, {"bytes", file.size}});
  return list;
}

Json totals_json(const Totals& totals) {
  return {{"tensors", totals.tensors}, {"elements", totals.elements}, {"bytes", totals.bytes}};
}

Json output_json(std::string_view format, std::uint64_t tensors, std::span<const FileEntry> files,
                 bool dry_run) {
  return {{"format", format}, {"tensors", tensors}, {"files", files_json(files)}, {"dry_run", dry_run}};
}

Json input_json(const InputSummary& input) {
  const Origin& origin = input.origin;
  return {{"name", origin.name},
          {"format", format_name(origin.format)},
          {"layout", origin.layout},
          {"compression", origin.compression.empty() ? Json() : Json(origin.compression)},
          {"world_size", or_null(origin.world_size)},
          {"step", or_null(input.step)},
          {"files", files_json(origin.files)}};
}

}  // namespace ckpt::commands
