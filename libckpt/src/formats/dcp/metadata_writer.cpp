// The objects that torch.distributed.checkpoint pickles into `.metadata`.
#include <map>
#include <unordered_map>

#include "codecs/pickler.hpp"
#include "formats/dcp/metadata.hpp"
#include "formats/torch/rebuild.hpp"

namespace ckpt::dcp {
namespace {

constexpr std::string_view kMetadataModule = "torch.distributed.checkpoint.metadata";

class MetadataWriter {
 public:
  explicit MetadataWriter(Pickler& out) : out_(out) {}

  void write(std::span<const Entry> entries) {
    const auto of_each = [&](auto write_entry) {
      return [this, entries, write_entry] {
        dict([&] {
          for (const Entry& entry : entries) (this->*write_entry)(entry);
        });
      };
    };
    instance(kMetadataModule, "Metadata", "state_dict_metadata", of_each(&MetadataWriter::describe),
             "planner_data", of_each(&MetadataWriter::give_path), "storage_data",
             of_each(&MetadataWriter::locate), "storage_meta", Value(), "version", text("1.0.0"));
  }

 private:
  /// A string that repeats is one node, and so is pickled once.
  Value text(std::string_view content) {
    if (const auto known = texts_.find(content); known != texts_.end()) return known->second;
    const Value added = tree_.string(content);
    return texts_[added.text()] = added;
  }

  template <typename Entries>
  void dict(const Entries& write_entries) {
    out_.emit(Op::EMPTY_DICT);
    out_.emit(Op::MARK);
    write_entries();
    out_.emit(Op::SETITEMS);
  }

  /// `fields` are the name and the value of each attribute in turn.
  template <typename... Fields>
  void instance(std::string_view module, std::string_view name, const Fields&... fields) {
    out_.global(module, name);
    out_.tuple();
    out_.emit(Op::NEWOBJ);
    if constexpr (sizeof...(fields) > 0) {
      dict([&] { (field(fields), ...); });
      out_.emit(Op::BUILD);
    }
  }

  template <typename Field>
  void field(const Field& name_or_value) {
    if constexpr (std::is_convertible_v<Field, std::string_view>) {
      out_.write(text(name_or_value));
    } else {
      out_.write(name_or_value);
    }
  }

  Value size(const Shape& shape) {
    Value& known = sizes_[shape];
    if (known.is_none()) known = tree_.call(tree_.global("torch", "Size"), {shape_value(tree_, shape)});
    return known;
  }

  void give_path(const Entry& entry) {
    out_.write(text(entry.name));
    out_.tuple_of(entry.path.size(), [&] {
      for (const PathStep& step : entry.path) {
        const auto* key = std::get_if<std::string>(&step);
        out_.write(key != nullptr ? text(*key) : Value::integer(std::get<std::int64_t>(step)));
      }
    });
  }

  Value properties(DType dtype) {
    const Value strided =
        tree_.call(tree_.global("torch.serialization", "_get_layout"), {text("torch.strided")});
    const Value contiguous =
        tree_.call(tree_.global(kMetadataModule, "_MEM_FORMAT_ENCODING"), {Value::integer(0)});
    const Value no = Value::boolean(false);
    return tree_.object(
        {.construction = Object::Construction::allocate,
         .callable = tree_.global(kMetadataModule, "TensorProperties"),
         .arguments = tree_.tuple({}),
         .state = tree_.tuple({tree_.global("torch", dtype_name(dtype)), strided, no, contiguous, no})});
  }

  void describe(const Entry& entry) {
    out_.write(text(entry.name));
    if (!entry.dtype) {
      instance(kMetadataModule, "BytesStorageMetadata");
      return;
    }
    const auto chunks = [&] {
      out_.emit(Op::EMPTY_LIST);
      out_.emit(Op::MARK);
      for (const Chunk& chunk : entry.chunks)
        instance(kMetadataModule, "ChunkStorageMetadata", "offsets", size(chunk.origin), "sizes",
                 size(chunk.shape));
      out_.emit(Op::APPENDS);
    };
    instance(kMetadataModule, "TensorStorageMetadata", "properties", properties(*entry.dtype), "size",
             size(entry.shape), "chunks", chunks);
  }

  void locate(const Entry& entry) {
    const Value name = text(entry.name);
    for (std::int64_t position = 0; const Chunk& chunk : entry.chunks) {
      entry.dtype ? instance(kMetadataModule, "MetadataIndex", "fqn", name, "index",
                             Value::integer(position++), "offset", size(chunk.origin))
                  : instance(kMetadataModule, "MetadataIndex", "fqn", name, "index", Value());
      instance("torch.distributed.checkpoint.filesystem", "_StorageInfo", "relative_path",
               text(chunk.location.file), "offset",
               Value::integer(static_cast<std::int64_t>(chunk.location.offset)), "length",
               Value::integer(static_cast<std::int64_t>(chunk.location.length)));
    }
  }

  Pickler& out_;
  Tree tree_;
  std::unordered_map<std::string_view, Value> texts_;
  std::map<Shape, Value> sizes_;
};

}  // namespace

std::string write_metadata(std::span<const Entry> entries) {
  return Pickler::pickle([&](Pickler& out) { MetadataWriter(out).write(entries); })->read_all();
}

}  // namespace ckpt::dcp
