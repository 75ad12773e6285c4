// The objects that torch.distributed.checkpoint pickles into `.metadata`.
#include <map>

#include "codecs/pickle.hpp"
#include "formats/dcp/metadata.hpp"
#include "formats/torch/rebuild.hpp"

namespace ckpt::dcp {
namespace {

constexpr std::string_view kMetadataModule = "torch.distributed.checkpoint.metadata";

class MetadataWriter {
 public:
  std::string run(std::span<const Entry> entries) {
    const Value described = tree_.dict();
    const Value paths = tree_.dict();
    for (const Entry& entry : entries) {
      const Value name = tree_.string(entry.name);
      described.dict().set(
          name, entry.dtype ? describe_tensor(entry) : instance("BytesStorageMetadata", std::nullopt));
      paths.dict().set(name, path_value(entry.path));
      locate(name, entry);
    }
    const SourcePtr pickle = write_pickle(instance("Metadata", fields({{"state_dict_metadata", described},
                                                                       {"planner_data", paths},
                                                                       {"storage_data", locations_},
                                                                       {"storage_meta", Value()},
                                                                       {"version", text("1.0.0")}})));
    return pickle->read(0, pickle->size());
  }

 private:
  /// A string that repeats is one node, and so is pickled once.
  Value text(std::string_view content) {
    Value& known = texts_[std::string(content)];
    if (known.is_none()) known = tree_.string(content);
    return known;
  }

  Value fields(std::initializer_list<std::pair<std::string_view, Value>> entries) {
    const Value dict = tree_.dict();
    for (const auto& [key, value] : entries) dict.dict().set(text(key), value);
    return dict;
  }

  Value instance(std::string_view name, std::optional<Value> state,
                 std::string_view module = kMetadataModule) {
    Value& type = classes_[name];
    if (type.is_none()) type = tree_.global(module, name);
    return tree_.object({.construction = Object::Construction::allocate,
                         .callable = type,
                         .arguments = no_arguments_,
                         .state = state});
  }

  Value size(const Shape& shape) {
    Value& known = sizes_[shape];
    if (known.is_none()) known = tree_.call(tree_.global("torch", "Size"), {shape_value(tree_, shape)});
    return known;
  }

  Value path_value(const std::vector<PathStep>& path) {
    std::vector<Value> steps;
    for (const PathStep& step : path) {
      const auto* key = std::get_if<std::string>(&step);
      steps.push_back(key != nullptr ? text(*key) : Value::integer(std::get<std::int64_t>(step)));
    }
    return tree_.tuple(std::move(steps));
  }

  Value properties(DType dtype) {
    const Value strided =
        tree_.call(tree_.global("torch.serialization", "_get_layout"), {text("torch.strided")});
    const Value contiguous =
        tree_.call(tree_.global(kMetadataModule, "_MEM_FORMAT_ENCODING"), {Value::integer(0)});
    const Value no = Value::boolean(false);
    return instance("TensorProperties",
                    tree_.tuple({tree_.global("torch", dtype_name(dtype)), strided, no, contiguous, no}));
  }

  Value describe_tensor(const Entry& entry) {
    const Value chunks = tree_.list();
    for (const Chunk& chunk : entry.chunks)
      chunks.items().push_back(instance(
          "ChunkStorageMetadata", fields({{"offsets", size(chunk.origin)}, {"sizes", size(chunk.shape)}})));
    return instance(
        "TensorStorageMetadata",
        fields({{"properties", properties(*entry.dtype)}, {"size", size(entry.shape)}, {"chunks", chunks}}));
  }

  void locate(Value name, const Entry& entry) {
    for (std::int64_t position = 0; const Chunk& chunk : entry.chunks) {
      const Value index =
          entry.dtype
              ? fields({{"fqn", name}, {"index", Value::integer(position++)}, {"offset", size(chunk.origin)}})
              : fields({{"fqn", name}, {"index", Value()}});
      const Value place =
          fields({{"relative_path", text(chunk.location.file)},
                  {"offset", Value::integer(static_cast<std::int64_t>(chunk.location.offset))},
                  {"length", Value::integer(static_cast<std::int64_t>(chunk.location.length))}});
      locations_.dict().set(instance("MetadataIndex", index),
                            instance("_StorageInfo", place, "torch.distributed.checkpoint.filesystem"));
    }
  }

  Tree tree_;
  Value no_arguments_ = tree_.tuple({});
  Value locations_ = tree_.dict();
  std::map<std::string, Value> texts_;
  std::map<std::string_view, Value> classes_;
  std::map<Shape, Value> sizes_;
};

}  // namespace

std::string write_metadata(std::span<const Entry> entries) {
  return MetadataWriter().run(entries);
}

}  // namespace ckpt::dcp
