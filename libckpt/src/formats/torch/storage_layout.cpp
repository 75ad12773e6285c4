#include "formats/torch/storage_layout.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "formats/torch/rebuild.hpp"
#include "tensor/source.hpp"
#include "tensor/strided.hpp"

namespace ckpt {
namespace {

// Less waste than this is not worth changing a file's structure for.
constexpr std::uint64_t kSmallestSaving = 1024;

struct ByteRange {
  std::uint64_t begin;
  std::uint64_t end;
};

ByteRange bytes_spanned(const Tensor& tensor) {
  if (tensor.numel() == 0) return {0, 0};
  const std::size_t width = element_size(tensor.dtype());
  const std::uint64_t begin = static_cast<std::uint64_t>(view_of(tensor)->offset) * width;
  return {begin, begin + (static_cast<std::uint64_t>(view_extent(tensor.shape(), view_of(tensor)->strides)) *
                          width)};
}

std::optional<DType> storage_dtype_of(const TensorObject& object) {
  const DType dtype = object.tensor.dtype();
  return object.untyped || !storage_class_name(dtype) ? std::nullopt : std::optional(dtype);
}

bool fills_storage(const Tensor& tensor) {
  return is_stored_as_read(tensor) && tensor.byte_size() == view_of(tensor)->storage->size();
}

bool can_stay_a_view(Value value) {
  const View* view = view_of(value.tensor());
  if (view == nullptr || view->big_endian) return false;
  return value.is(Kind::tensor) || value.tensor().byte_size() == view->storage->size();
}

}  // namespace

StorageLayout::StorageLayout(Value root, bool trim) {
  // torch.load gives a storage one dtype, so views of different dtypes cannot share a record.
  std::map<DType, IdentityMap> groups_by_dtype;
  std::size_t groups = 0;
  std::vector<User> views;
  std::vector<User> others;
  walk(root, [&](const Visit& at) {
    const bool holds_data =
        (at.value.is(Kind::tensor) || at.value.is(Kind::storage)) && at.value.tensor().has_data();
    const std::size_t position = positions_.size();
    if (!holds_data || !positions_.insert(at.value.identity(), position)) return true;
    if (!can_stay_a_view(at.value)) {
      others.push_back({at.path, at.value, position});
      return true;
    }
    IdentityMap& group_of =
        groups_by_dtype[storage_dtype_of(at.value.tensor_object()).value_or(DType::uint8)];
    const Storage* storage = view_of(at.value.tensor())->storage.get();
    if (group_of.insert(storage, groups)) ++groups;
    views.push_back({at.path, at.value, position, *group_of.find(storage)});
    return true;
  });
  groups_by_dtype.clear();
  placements_.resize(positions_.size());
  records_.reserve(groups + others.size());
  if (!std::ranges::is_sorted(views, {}, &User::group)) std::ranges::stable_sort(views, {}, &User::group);
  for (auto first = views.begin(); first != views.end();) {
    const auto end =
        std::find_if(first, views.end(), [&](const User& user) { return user.group != first->group; });
    place_views({std::exchange(first, end), end}, trim);
  }
  place_copies(others);
}

const StorageLayout::Placement& StorageLayout::placement(Value tensor) const {
  const std::size_t* position = positions_.find(tensor.identity());
  if (position == nullptr) bad_request("the tensor has no data, or is not part of the checkpoint");
  return placements_[*position];
}

void StorageLayout::place_views(Users users, bool trim) {
  const std::uint64_t storage_size = view_of(users.front().value.tensor())->storage->size();
  if (!trim || (users.size() == 1 && fills_storage(users.front().value.tensor()))) {
    place_range(users, 0, storage_size);
    return;
  }
  // Views that overlap stay together in one record; each such cluster is cut out on its own.
  struct Cluster {
    ByteRange range;
    std::vector<User> users;
    std::uint64_t element_bytes = 0;  // what separate copies would take, ties counted once
  };
  std::vector<User> sorted(users.begin(), users.end());
  std::ranges::stable_sort(sorted, {},
                           [](const User& user) { return bytes_spanned(user.value.tensor()).begin; });
  std::vector<Cluster> clusters;
  for (const User& user : sorted) {
    const Tensor& tensor = user.value.tensor();
    const ByteRange range = bytes_spanned(tensor);
    if (clusters.empty() || range.begin >= clusters.back().range.end) clusters.push_back({range});
    Cluster& cluster = clusters.back();
    if (cluster.users.empty() || !cluster.users.back().value.tensor().is_tied_to(tensor)) {
      cluster.element_bytes += std::min(tensor.byte_size(), storage_size);
    }
    cluster.range.end = std::max(cluster.range.end, range.end);
    cluster.users.push_back(user);
  }
  std::uint64_t needed = 0;
  for (const Cluster& cluster : clusters)
    needed += std::min(cluster.element_bytes, cluster.range.end - cluster.range.begin);
  if (needed + kSmallestSaving > storage_size) {
    place_range(users, 0, storage_size);
    return;
  }
  for (Cluster& cluster : clusters) {
    if (cluster.element_bytes < cluster.range.end - cluster.range.begin) {
      place_copies(cluster.users);  // columns, or every other row
    } else {
      place_range(cluster.users, cluster.range.begin, cluster.range.end);
    }
  }
}

void StorageLayout::place_range(Users users, std::uint64_t begin, std::uint64_t end) {
  // An untyped storage may hold elements of any size, and each must still start on a whole element.
  if (!storage_dtype_of(users.front().value.tensor_object())) begin -= begin % sizeof(std::uint64_t);
  for (const User& user : users) {
    const Tensor& tensor = user.value.tensor();
    View view = *view_of(tensor);
    view.storage = nullptr;
    view.offset = std::max<std::int64_t>(
        0, view.offset - static_cast<std::int64_t>(begin / element_size(tensor.dtype())));
    placements_[user.position] = {records_.size(), std::move(view)};
  }
  if (const Tensor& first = users.front().value.tensor(); fills_storage(first)) {
    add_record(users.front(), first);
    return;
  }
  View bytes{.storage = view_of(users.front().value.tensor())->storage,
             .offset = static_cast<std::int64_t>(begin),
             .strides = {1}};
  add_record(users.front(),
             strided_tensor(DType::uint8, {static_cast<std::int64_t>(end - begin)}, std::move(bytes)));
}

void StorageLayout::place_copies(Users users) {
  std::vector<NamedTensor> tensors;
  for (const User& user : users) tensors.push_back({{}, user.value.tensor()});
  const std::vector<std::size_t> twins = first_of_ties(tensors);
  for (std::size_t index = 0; index < users.size(); ++index) {
    const Tensor& tensor = tensors[index].tensor;
    if (twins[index] == index) add_record(users[index], tensor);
    const std::size_t record =
        twins[index] == index ? records_.size() - 1 : placement(users[twins[index]].value).record;
    placements_[users[index].position] = {record, {.strides = contiguous_strides(tensor.shape())}};
  }
}

void StorageLayout::add_record(User& user, Tensor content) {
  const TensorObject& object = user.value.tensor_object();
  records_.push_back({{std::move(user.path), std::move(content)},
                      storage_dtype_of(object),
                      object.saved_through_cpu ? "cpu" : object.device});
}

}  // namespace ckpt
