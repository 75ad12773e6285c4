#include "commands/pack.hpp"

#include "commands/json.hpp"
#include "io/limits.hpp"

namespace ckpt::commands {

Json PackResult::json() const {
  Json files = Json::array();
  for (const auto& [name, size, sha256] : packed.files)
    files.push_back({{"name", name}, {"bytes", size}, {"sha256", sha256.empty() ? Json() : Json(sha256)}});
  return {{"files", files},
          {"bytes", packed.size},
          {"packed_bytes", packed.packed_size > 0 ? Json(packed.packed_size) : Json()},
          {"bytes_from_base", packed.size_from_base},
          {"dry_run", dry_run}};
}

PackResult run(const PackRequest& request, const Context& context) {
  const LimitScope scope(context.limits);
  PackOptions options = request.options;
  options.run = context.run;
  context.before_writing();
  PackResult result;
  result.packed = (request.direction == PackRequest::Direction::pack ? pack : unpack)(
      request.input, request.output, options);
  result.dry_run = options.dry_run;
  result.add_notes(result.packed.notes);
  return result;
}

}  // namespace ckpt::commands
