#include "workflows/open.hpp"

#include <algorithm>
#include <utility>

#include "ckpt/cast.hpp"
#include "ckpt/walk.hpp"

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "codecs/json.hpp"
#include "formats/input.hpp"
#include "formats/packed/input.hpp"
#include "formats/table.hpp"
#include "io/locations.hpp"
#include "tree/doubts.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

Checkpoint settled(Checkpoint checkpoint, const OpenOptions& options) {
  const Origin& origin = checkpoint.origin;
  if (options.world_size && origin.world_size && origin.world_size != options.world_size) {
    fail(ErrorKind::corrupt, origin.name,
         "the folder has the files of {}, but the world size was given as {}",
         counted(static_cast<std::uint64_t>(*origin.world_size), "rank"), *options.world_size);
  }
  settle_doubts(checkpoint, options);
  checkpoint.provenance->limits = LimitScope::current();
  checkpoint.provenance->given_parameters = options.parameters;
  // Each shard was on its own rank's device, which means nothing for the whole.
  if (!checkpoint.provenance->file && !traits_of(origin.format).is_read_by_torch_load)
    move_to_cpu(checkpoint);
  if (options.drop_metadata) checkpoint.metadata = {{"format", "pt"}};
  return checkpoint;
}

bool ends_in_readable_element(const NamedTensor& named) {
  const Tensor& tensor = named.tensor;
  if (!tensor.has_data() || tensor.numel() == 0) return false;
  std::string last(element_size(tensor.dtype()), '\0');
  return damage_in([&] { tensor.read(tensor.numel() - 1, writable_bytes_of(last)); }).empty();
}

/// Asks the readers themselves, so that recover() is suggested only where it has something to rescue.
bool is_worth_recovering(const Location& location, const OpenOptions& options) {
  try {
    const Checkpoint left = read_input(location, options, Reading::probe);
    require_no_doubt(left, options);
    return std::ranges::any_of(list_tensors(left.root), ends_in_readable_element);
  } catch (const Error&) {
    return false;
  }
}

bool opens_without_optimizer(const Location& location, OpenOptions options) {
  if (std::exchange(options.skip_optimizer, true) || !is_folder(location)) return false;
  try {
    require_no_doubt(read_input(location, options, Reading::strict), options);
    return true;
  } catch (const Error&) {
    return false;
  }
}

Checkpoint read_with_advice(const Location& location, const OpenOptions& options, Reading reading) {
  try {
    return read_input(location, options, reading);
  } catch (const Error& error) {
    if (is_external(error)) throw;
    Remedies remedies = error.remedies();
    if (reading == Reading::strict && !has_remedy(error, Action::weights_only) &&
        opens_without_optimizer(location, options))
      remedies.push_back({Action::weights_only, "to get the weights, which are not affected"});
    if (error.kind() != ErrorKind::corrupt) throw with_remedies(error, std::move(remedies));
    std::erase_if(remedies, [](const Remedy& remedy) { return remedy.action == Action::recover; });
    if (reading == Reading::strict && is_worth_recovering(location, options))
      remedies.push_back({Action::recover, "to rescue the tensors that are intact"});
    throw with_remedies(error, std::move(remedies));
  }
}

Checkpoint as_only_input(Checkpoint checkpoint, const OpenOptions& options) {
  require_options_used(std::span(&checkpoint, 1), options);
  return checkpoint;
}

}  // namespace

void require_options_used(std::span<const Checkpoint> inputs, const OpenOptions& options) {
  const auto require = [&](bool is_given, std::string_view purpose, const auto& applies) {
    if (!is_given || std::ranges::any_of(inputs, applies, &Checkpoint::origin)) return;
    if (inputs.size() != 1) bad_request("{}, and none of the inputs is one", purpose);
    const Origin& only = inputs.front().origin;
    fail(ErrorKind::bad_request, only.name, "{}, and this input's format is {}", purpose, only.layout);
  };
  require(options.tag.has_value(), "a tag can be chosen only in a DeepSpeed folder",
          [](const Origin& input) { return traits_of(input.format).takes_tag; });
  require(options.world_size > 1, "the number of ranks can be checked only for a folder of the ranks' shards",
          [](const Origin& input) { return input.world_size.has_value(); });
  require(options.sharded_by.has_value(),
          "the sharding optimizer can be named only for a folder with one file per rank",
          [](const Origin& input) { return traits_of(input.format).takes_sharded_by; });
  if (!options.splits.empty() && std::ranges::none_of(inputs, [](const Checkpoint& input) {
        return input.provenance->is_joined_by_name;
      }))
    bad_request(
        "a split can be given only for Megatron's mp_rank folders and Meta's Llama files, and no input is "
        "one");
  if (options.step &&
      std::ranges::none_of(inputs, [](const Checkpoint& input) { return input.provenance->run.has_value(); }))
    bad_request("a step can be chosen only in the output folder of a run, and no input is one");
  if (options.bases.empty()) return;
  std::vector<Input> read;
  for (const Checkpoint& input : inputs)
    std::ranges::copy(input.provenance->inputs, std::back_inserter(read));
  require_bases_used(options.bases, read);
}

Checkpoint open_one_of_several(const Location& location, const OpenOptions& options, Reading reading) {
  const LimitScope scope(options.limits);
  return settled(read_with_advice(location, options, reading), options);
}

Checkpoint open(const Location& location, const OpenOptions& options) {
  return as_only_input(open_one_of_several(location, options), options);
}

Checkpoint open(const SourcePtr& file, const OpenOptions& options) {
  const LimitScope scope(options.limits);
  return as_only_input(settled(read_input(file, options), options), options);
}

Checkpoint open(const DirectoryPtr& folder, const OpenOptions& options) {
  const LimitScope scope(options.limits);
  return as_only_input(settled(read_input(folder, options), options), options);
}

ParameterGroups read_parameter_groups(const Location& location) {
  const SourcePtr file = file_at(location);
  return in_file(file->name(), [&] {
    Tree tree;
    const Value root = parse_json(file->read_all(), tree);
    const auto is_names = [](Value group) {
      return group.is(Kind::list) &&
             std::ranges::all_of(group.items(), [](Value name) { return name.is(Kind::string); });
    };
    if (!root.is(Kind::list) || root.items().empty() || !std::ranges::all_of(root.items(), is_names)) {
      bad_request(
          R"(the file must hold a list of groups, each a list of keys, as in [["fc.weight"], ["fc.bias"]])");
    }
    ParameterGroups groups;
    for (const Value group : root.items()) {
      std::ranges::transform(group.items(), std::back_inserter(groups.emplace_back()), &Value::text);
    }
    return groups;
  });
}

}  // namespace ckpt
