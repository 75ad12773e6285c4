// The targets that read a whole folder, from a store in memory.
#include <map>

#include "ckpt/open.hpp"
#include "ckpt/optimizer.hpp"
#include "ckpt/walk.hpp"

#include "../library/memory_store.hpp"
#include "io/file_set.hpp"
#include "io/limits.hpp"
#include "stream/soundness.hpp"
#include "targets.hpp"
#include "workflows/export.hpp"

namespace ckpt::fuzz {
namespace {

Location folder_of(const std::string& input) {
  const auto store = std::make_shared<test::MemoryStore>();
  std::map<std::string, Records> archives;
  for (auto& [name, bytes] : parts_of(input)) {
    const std::string path = name.substr(0, name.find('!'));
    if (!is_plain_relative_path(path)) continue;
    if (path == name) {
      store->put('/' + path, std::move(bytes));
    } else {
      archives[path].emplace_back(name.substr(path.size() + 1), std::move(bytes));
    }
  }
  for (auto& [path, records] : archives) store->put('/' + path, zip_of(std::move(records)));
  return {store, "/"};
}

/// Doubts become warnings, so that more inputs get through.
OpenOptions options_for(const Location& top) {
  OpenOptions options{.allow_partial = true, .allow_mixed = true, .run = kOneThread};
  if (is_file(top / "params.json")) options.parameters = read_parameter_groups(top / "params.json");
  return options;
}

}  // namespace

void as_folder(const std::string& input) {
  const Location top = folder_of(input);
  // To choose its advice, a failing open() also reads the folder without its optimizer, and as recover()
  // does.
  Checkpoint checkpoint = open(top / "run", options_for(top));
  // All of use() would take most of the time, and the target `pickle` gives it far stranger trees.
  if (is_small(checkpoint)) std::ignore = find_damage(list_tensors(checkpoint.root), {}, kOneThread);
  attempt([&] { arrange_optimizers(checkpoint, {.keys = OptimizerKeys::name}); });
}

void as_model_folder(const std::string& input) {
  const Location top = folder_of(input);
  ExportOptions options{.opening = options_for(top), .save = {.run = kOneThread}};
  options.merge = is_file(top / "merge");
  options.dequantize = is_file(top / "dequantize");
  if (is_folder(top / "base")) options.base_model = top / "base";
  // The base model may be of any size, and the output is kept in memory.
  options.opening.limits.expansion = 20;
  Checkpoint checkpoint = open(top / "run", options.opening);
  if (!is_small(checkpoint)) return;
  const LimitScope scope(options.opening.limits);
  std::ignore = export_model(checkpoint, top / "out", options);
}

}  // namespace ckpt::fuzz
