// A libFuzzer target for each parser that we wrote; $CKPT_FUZZ_TARGET picks one.
#include "targets.hpp"

#include <cstdlib>
#include <map>

#include "ckpt/ckpt.hpp"

#include "base/crc.hpp"
#include "config/config.hpp"
#include "formats/dcp/metadata.hpp"
#include "formats/file.hpp"
#include "formats/packed/input.hpp"
#include "formats/pt2/traits.hpp"
#include "io/file_set.hpp"
#include "stream/soundness.hpp"

namespace ckpt::fuzz {
namespace {

void as_file(std::string input) {
  const SourcePtr file = memory_source("input", std::move(input));
  attempt([&] { use(open(file, {.run = kOneThread})); });
  const Checkpoint rescued = read_file(file, Reading::salvage);
  if (is_small(rescued)) std::ignore = find_damage(list_tensors(rescued.root), {}, kOneThread);
}

/// An archive with a few storages whose names start with `storage_name`.
SourcePtr archive_of(Records contents, const std::string& storage_name) {
  for (int key = 0; key < 8; ++key)
    contents.emplace_back(storage_name + std::to_string(key), std::string(96, 'x'));
  return memory_source("input", zip_of(std::move(contents)));
}

void as_pickle(std::string input) {
  use(read_file(archive_of({{"data.pkl", std::move(input)}}, "data/")));
}

/// The input is the three JSON records of a .pt2, a line each, and then its example inputs.
void as_exported(std::string_view input) {
  Records records = {{"archive_format", "pt2"}};
  for (const char* name : {"models/model.json", "data/weights/model_weights_config.json",
                           "data/constants/model_constants_config.json"}) {
    input.remove_prefix(std::min(
        records.emplace_back(name, input.substr(0, input.find('\n'))).second.size() + 1, input.size()));
  }
  records.emplace_back("data/sample_inputs/model.pt", input);
  const SourcePtr file = archive_of(std::move(records), "data/weights/weight_");
  attempt([&] { use(read_file(file)); });
  std::ignore = pt2::traits_of(pt2::read_program(file));
}

/// The first line says how much of the input is the metadata; the rest is the one data file.
void as_dcp_folder(const std::string& input) {
  const std::size_t line = std::min(input.find('\n'), input.size());
  const std::size_t size = parse_number<std::size_t>(std::string_view(input).substr(0, line)).value_or(0);
  const std::string rest = input.substr(std::min(line + 1, input.size()));
  FileSet set{"input", true};
  set.files[".metadata"] = memory_source(".metadata", rest.substr(0, size));
  set.files["__0_0.distcp"] = memory_source("__0_0.distcp", rest.substr(std::min(size, rest.size())));
  use(open(directory_of(set), {.run = kOneThread}));
}

/// With the index's CRC put right, so that the fuzzer gets past it.
void as_packed(std::string input) {
  constexpr std::size_t kTrailer = 20;
  if (input.size() >= kTrailer) {
    const std::size_t end = input.size() - kTrailer;
    if (const auto size = load<std::uint64_t>(&input[end]); size <= end)
      store(&input[end + sizeof size], crc_of(bytes_of(std::string_view(input).substr(end - size, size))));
  }
  const SourcePtr file = memory_source("/nowhere/input", std::move(input));
  const PackedInput opened = open_packed(file, file->name(), {}, kOneThread);
  for (const auto& [name, content] : opened.archive->files().files)
    attempt([&] { std::ignore = content->read(0, std::min(content->size(), kMostBytesToRead)); });
  use(open(file, {.run = kOneThread}));
}

struct Target {
  std::function<void(std::string)> run;
  /// Whether only the inputs that it accepts join the corpus. A folder's corpus would otherwise fill up with
  /// broken pickles and JSON, whose mutations never reach the folder's reader.
  bool drops_refused = false;
};

Target chosen_target() {
  // Targets with the same function differ in their seeds.
  const std::map<std::string, Target> targets = {
      {"pickle", {as_pickle}},
      {"zip", {as_file}},
      {"legacy", {as_file}},
      {"tar", {as_file}},
      {"safetensors", {as_file}},
      {"dcp", {as_dcp_folder}},
      {"packed", {as_packed}},
      {"pt2", {as_exported}},
      {"deepspeed", {.run = as_folder, .drops_refused = true}},
      {"ranks", {.run = as_folder, .drops_refused = true}},
      {"hub", {.run = as_model_folder, .drops_refused = true}},
      {"megatron", {.run = as_model_folder, .drops_refused = true}},
      {"adapter", {.run = as_model_folder, .drops_refused = true}},
      {"replies", {as_replies}},
      {"config", {[](const std::string& text) { std::ignore = trainer::parse_config(text); }}}};
  const char* name =
      std::getenv("CKPT_FUZZ_TARGET");  // NOLINT(concurrency-mt-unsafe): nothing sets a variable
  return targets.at(name == nullptr ? "" : name);
}

}  // namespace
}  // namespace ckpt::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const ckpt::fuzz::Target kTarget = ckpt::fuzz::chosen_target();
  try {
    kTarget.run(std::string(data, data + size));
  } catch (const ckpt::Error&) {
    return kTarget.drops_refused ? -1 : 0;
  }
  return 0;
}
