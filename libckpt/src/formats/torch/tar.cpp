// The first format: a tar archive with the storages, the tensors and the object in a member each.

#include "codecs/tar.hpp"

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "formats/torch/readers.hpp"
#include "formats/torch/rebuild.hpp"
#include "io/limits.hpp"
#include "io/window.hpp"
#include "tensor/source.hpp"
#include "tree/paths.hpp"

namespace ckpt {
namespace {

class TarLoader {
 public:
  TarLoader(const SourcePtr& file, Tree& tree) : members_(read_tar(file)), tree_(tree) {}

  Value load() {
    read_storages();
    read_tensors();
    ByteReader in(member("pickle"));
    // A tuple is a class beside its source text.
    return read_pickle(in, tree_, tensor_hooks(tree_, [this](Value id) {
                         return id.is(Kind::tuple) ? id.at(0) : known(id);
                       }));
  }

 private:
  const SourcePtr& member(const std::string& name) const {
    const auto found = members_.find(name);
    if (found == members_.end() || !found->second)
      corrupt("the file is a tar archive, but not a complete checkpoint: it has no member \"{}\"", name);
    return found->second;
  }

  Value known(Value key) const {
    const auto found = by_key_.find(key_text(key));
    if (found == by_key_.end())
      corrupt("the file is damaged: the storage or tensor {} is missing", repr(key));
    return found->second;
  }

  void read_storages() {
    ByteReader in(member("storages"));
    for (std::int64_t left = read_pickle(in, scratch_).as_integer(); left > 0; --left) {
      const Value header = read_pickle(in, scratch_);  // key, location, class
      const auto count = in.number<std::int64_t>();
      const auto size = checked_multiply<std::uint64_t>(static_cast<std::uint64_t>(count),
                                                        element_size(storage_dtype(header.at(2))));
      const View whole{.storage = std::make_shared<Storage>(window(member("storages"), in.position(), size))};
      by_key_[key_text(header.at(0))] = storage_value(tree_, header.at(2), whole, count, header.at(1).text());
      in.skip(size);
    }
    const Value parts = read_pickle(in, scratch_);
    for (const Value part : parts.items()) {  // key, key of the whole, offset, count
      by_key_[key_text(part.at(0))] = tree_.storage(
          tensor_in(known(part.at(1)), part.at(2).as_integer(), {part.at(3).as_integer()}, {1}));
    }
  }

  void read_tensors() {
    ByteReader in(member("tensors"));
    for (std::int64_t left = read_pickle(in, scratch_).as_integer(); left > 0; --left) {
      const Value header = read_pickle(in, scratch_);  // key, key of the storage, class
      const auto rank = in.number<std::uint32_t>();
      in.skip(4);
      const auto read_sizes = [&] {
        Shape sizes;
        while (sizes.size() < rank) sizes.push_back(in.number<std::int64_t>());
        return sizes;
      };
      Shape shape = read_sizes();
      Shape strides = read_sizes();
      const auto offset = in.number<std::int64_t>();
      by_key_[key_text(header.at(0))] =
          tree_.tensor(tensor_in(known(header.at(1)), offset, std::move(shape), std::move(strides)));
    }
  }

  static TensorObject tensor_in(Value storage, std::int64_t offset, Shape shape, Shape strides) {
    require_within(&Limits::rank, shape.size(), "a tensor's number of dimensions");
    View view = *view_of(storage.tensor());
    view.offset = checked_add(view.offset, offset);
    view.strides = std::move(strides);
    return {.tensor = strided_tensor(storage.tensor().dtype(), std::move(shape), std::move(view)),
            .device = storage.tensor_object().device};
  }

  std::map<std::string, SourcePtr> members_;
  Tree& tree_;
  Tree scratch_;
  std::map<std::string, Value> by_key_;
};

}  // namespace

void announce_torch_tar(const SourcePtr& file) {
  // A small pickle stands before each storage, and only reading it shows where the next one is.
  file->will_read(0, 64 * kMiB);
}

void read_torch_tar(const SourcePtr& file, Checkpoint& out) {
  out.root = TarLoader(file, out.tree).load();
  out.origin.format = Format::torch_tar;
  out.origin.layout = "torch.save (tar)";
}

}  // namespace ckpt
