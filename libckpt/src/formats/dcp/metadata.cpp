#include "formats/dcp/metadata.hpp"

#include <map>
#include <set>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "codecs/pickle.hpp"
#include "formats/folder.hpp"
#include "formats/torch/rebuild.hpp"

namespace ckpt::dcp {
namespace {

/// By flat name and chunk origin. The `index` that the keys also have is only a hint.
using Locations = std::map<std::pair<std::string_view, Shape>, Value>;

ItemPlace location_from(Value info) {
  ItemPlace location{.file = info.at("relative_path").text(),
                     .offset = static_cast<std::uint64_t>(info.at("offset").as_integer()),
                     .length = static_cast<std::uint64_t>(info.at("length").as_integer())};
  const Value transforms = info.get("transform_descriptors");
  if (transforms.is_none() || transforms.items().empty()) return location;
  if (transforms.items().size() > 1 || !transforms.at(0).is_string("stream.zstd/1")) {
    unsupported("the data was written with the DCP extensions {}, but only stream.zstd/1 is supported",
                repr(transforms));
  }
  location.zstd = true;
  return location;
}

DType dtype_of(Value properties) {
  const Value state = properties.object().state.value_or(Value());
  return dtype_from(state.is(Kind::tuple) ? state.at(0) : properties.at("dtype"));
}

std::vector<PathStep> path_from(Value steps) {
  std::vector<PathStep> path;
  for (const Value step : steps.items()) {
    path.push_back(step.is(Kind::integer) ? PathStep(step.as_integer()) : PathStep(step.text()));
  }
  if (path.empty()) corrupt("the metadata gives it an empty path");
  return path;
}

Entry entry_from(const std::string& name, Value described, Value path, const Locations& locations) {
  Entry entry{.name = name, .path = path.is_none() ? std::vector<PathStep>{name} : path_from(path)};
  const auto add_chunk = [&](const Shape& origin, const Shape& shape) {
    const auto found = locations.find({name, origin});
    if (found == locations.end())
      corrupt("the metadata lists no file for the shard at offset {}", shape_text(origin));
    entry.chunks.push_back({origin, shape, location_from(found->second)});
  };
  if (described.object().callable.global().name == "BytesStorageMetadata") {
    add_chunk({}, {});
    return entry;
  }
  entry.dtype = dtype_of(described.at("properties"));
  entry.shape = shape_from(described.at("size"));
  for (const Value chunk : described.at("chunks").items()) {
    const Shape shape = shape_from(chunk.at("sizes"));
    if (element_count(shape) > 0) add_chunk(shape_from(chunk.at("offsets")), shape);
  }
  return entry;
}

std::vector<Entry> entries_from(Value metadata) {
  Locations locations;
  for (const auto& [index, info] : metadata.at("storage_data").dict()) {
    const Value origin = index.get("offset");
    locations[{index.at("fqn").text(), origin.is_none() ? Shape() : shape_from(origin)}] = info;
  }
  const Value described = metadata.at("state_dict_metadata");
  const Value paths = metadata.get("planner_data");
  std::vector<Entry> entries;
  const auto add = [&](const std::string& name, Value path) {
    entries.push_back(in_tensor(name, [&] { return entry_from(name, described.at(name), path, locations); }));
  };
  // Only planner_data has the order of the saved dict. A planner that does not flatten leaves it out.
  if (paths.mapping() != nullptr) {
    for (const auto& [name, path] : paths.dict()) add(name.text(), path);
  }
  for (const auto& [name, description] : described.dict()) {
    if (paths.get(name.text()).is_none()) add(name.text(), {});
  }
  return entries;
}

}  // namespace

std::vector<Entry> read_metadata(const SourcePtr& file, ClassLog& classes) {
  return in_file(file->name(), [&] {
    Tree tree;
    ByteReader in(file);
    const Value metadata = read_pickle(in, tree);
    classes.add(tree);
    return entries_from(metadata);
  });
}

std::vector<Entry> merge_metadata(const std::vector<SourcePtr>& files, ClassLog& classes) {
  std::vector<Entry> merged;
  std::map<std::string, std::size_t> positions;
  std::set<std::tuple<std::size_t, Shape, Shape>> taken;
  for (const SourcePtr& file : files) {
    for (Entry& entry : read_metadata(file, classes)) {
      std::vector<Chunk> chunks = std::exchange(entry.chunks, {});
      const std::size_t position = positions.try_emplace(entry.name, merged.size()).first->second;
      if (position == merged.size()) {
        merged.push_back(entry);
      } else {
        ++merged[position].ranks;
      }
      if (merged[position].dtype != entry.dtype || merged[position].shape != entry.shape) {
        fail_mixed(file->name(),
                   fmt::format("tensor \"{}\" has a different dtype or shape here than on a lower rank",
                               entry.name));
      }
      for (Chunk& chunk : chunks) {
        if (taken.emplace(position, chunk.origin, chunk.shape).second) {
          merged[position].chunks.push_back(std::move(chunk));
        } else {
          merged[position].replicas.push_back(std::move(chunk));
        }
      }
    }
  }
  return merged;
}

}  // namespace ckpt::dcp
