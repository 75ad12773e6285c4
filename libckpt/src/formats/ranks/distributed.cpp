#include "formats/ranks/distributed.hpp"

#include <algorithm>
#include <set>

#include "ckpt/walk.hpp"

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "formats/torch/rebuild.hpp"
#include "pytorch/subclasses.hpp"
#include "tensor/strided.hpp"

namespace ckpt {
namespace {

struct Interval {
  std::int64_t start = 0;
  std::int64_t length = 0;
};

/// The indices along one dimension that a rank holds, in the order that it holds them.
using Indices = std::vector<Interval>;

std::int64_t count_of(const Indices& indices) {
  std::int64_t count = 0;
  for (const Interval& interval : indices) count += interval.length;
  return count;
}

/// Piece `which` of torch.chunk: late pieces are short or empty.
Indices chunk(const Indices& indices, std::int64_t pieces, std::int64_t which) {
  std::int64_t wanted = divide_up(count_of(indices), pieces);
  std::int64_t skip = checked_multiply(wanted, which);
  Indices taken;
  for (const Interval& interval : indices) {
    const std::int64_t passed = std::min(skip, interval.length);
    const std::int64_t length = std::min(wanted, interval.length - passed);
    if (length > 0) taken.push_back({interval.start + passed, length});
    skip -= passed;
    wanted -= length;
  }
  return taken;
}

std::string_view class_name(Value object) {
  return object.is(Kind::object) && object.object().callable.is(Kind::global)
             ? std::string_view(object.object().callable.global().name)
             : "";
}

std::int64_t size_of_layout(Value layout) {
  std::int64_t size = 1;
  walk(layout.at("shape"), [&](const Visit& at) {
    if (at.value.is(Kind::integer)) size = checked_multiply(size, at.value.as_integer());
    return true;
  });
  return size;
}

Shape mesh_shape(Value mesh) {
  const Value layout = mesh.get("_layout");
  if (layout.is_none()) return mesh.at("mesh").tensor().shape();  // up to torch 2.9
  Shape shape;
  if (const Value axes = layout.get("axes"); !axes.is_none()) {  // from 2.13
    for (const Value axis : axes.items()) shape.push_back(size_of_layout(axis));
    return shape;
  }
  for (const Value size : layout.at("shape").items()) {
    shape.push_back(size.is_sequence() ? element_count(shape_from(size)) : size.as_integer());
  }
  return shape;
}

void require_ascending_order(Value spec) {
  const Value order = spec.get("shard_order");
  if (!order.is_sequence()) return;
  for (const Value entry : order.items()) {
    if (!std::ranges::is_sorted(shape_from(entry.object().arguments.at(1)))) {
      unsupported(
          "the DTensor is sharded over its mesh dimensions in an order that is not supported; save it with "
          "torch.distributed.checkpoint");
    }
  }
}

void apply_placement(Value placement, std::int64_t ranks, std::int64_t coordinate,
                     std::vector<Indices>& held) {
  const std::string_view kind = class_name(placement);
  if (kind == "Replicate") return;
  if (kind != "Shard" && kind != "_StridedShard") {
    unsupported(
        "the DTensor's placement is {}, so no rank holds its final values; redistribute it before saving",
        kind);
  }
  std::int64_t dim = placement.at("dim").as_integer();
  if (dim < 0) dim += std::ssize(held);
  if (dim < 0 || dim >= std::ssize(held))
    corrupt("the DTensor is sharded along dimension {}, but has only {} dimensions",
            placement.at("dim").as_integer(), held.size());
  Indices& indices = held[static_cast<std::size_t>(dim)];
  const std::int64_t splits = kind == "Shard" ? 1 : placement.at("split_factor").as_integer();
  constexpr std::int64_t kMostSplits = 1 << 16;
  if (splits < 1 || splits > kMostSplits / std::max<std::int64_t>(std::ssize(indices), 1))
    corrupt("the DTensor's split factor of {} is out of range", splits);
  Indices taken;
  for (std::int64_t split = 0; split < splits; ++split) {
    const Indices own = chunk(chunk(indices, splits, split), ranks, coordinate);
    taken.insert(taken.end(), own.begin(), own.end());
  }
  indices = std::move(taken);
}

/// Cuts the local tensor wherever its indices jump.
std::vector<Piece> boxes_of(const Tensor& local, const std::vector<Indices>& held) {
  std::vector<Piece> boxes = {{local, Shape(held.size())}};
  for (std::size_t dim = 0; dim < held.size(); ++dim) {
    std::vector<Piece> cut;
    for (const Piece& box : boxes) {
      std::int64_t position = 0;
      for (const Interval& interval : held[dim]) {
        Piece& piece =
            cut.emplace_back(Piece{narrow(box.source, dim, position, interval.length), box.origin});
        piece.origin[dim] = interval.start;
        position += interval.length;
      }
    }
    boxes = std::move(cut);
  }
  return boxes;
}

void read_dtensor(Value state, LocalPart& part) {
  const auto slot = [&](std::string_view name) {
    return (state.is(Kind::tuple) ? state.at(1) : state).at(name);
  };
  const Value spec = slot("_spec");
  const Shape mesh = mesh_shape(spec.at("mesh"));
  part.ranks = element_count(mesh);
  const Value position = spec.at("mesh").at("_coordinate_on_dim");
  if (position.is_none()) return;  // this rank is not in the mesh
  require_ascending_order(spec);

  const Shape coordinates = shape_from(position);
  const std::vector<Value>& placements = spec.at("placements").items();
  if (coordinates.size() != mesh.size() || placements.size() != mesh.size())
    corrupt("the DTensor has {} placements and {} coordinates, but its device mesh has {} dimensions",
            placements.size(), coordinates.size(), mesh.size());
  std::vector<Indices> held;
  for (const std::int64_t size : part.shape) held.push_back({{0, size}});
  for (std::size_t axis = 0; axis < mesh.size(); ++axis) {
    if (coordinates[axis] < 0 || coordinates[axis] >= mesh[axis])
      corrupt("this rank's coordinates {} are outside the DTensor's device mesh of shape {}",
              shape_text(coordinates), shape_text(mesh));
    apply_placement(placements[axis], mesh[axis], coordinates[axis], held);
  }

  const Value stored = without_training_wrapper(slot("_local_tensor"));
  if (!stored.is(Kind::tensor) || !stored.tensor().has_data())
    unsupported("the DTensor's local shard is not a plain tensor with data");
  Shape expected;
  std::ranges::transform(held, std::back_inserter(expected), count_of);
  if (element_count(expected) == 0 && stored.tensor().numel() == 0) return;
  require_layout(stored.tensor(), part.dtype, expected);
  part.pieces = boxes_of(stored.tensor(), held);
}

void read_sharded_tensor(Value state, LocalPart& part) {
  part.distribution = Distribution::sharded_tensor;
  part.ranks = state.at(2).at("global_world_size").as_integer();
  for (const Value shard : state.at(std::size_t{0}).items()) {
    const Value metadata = shard.at("metadata");
    const Tensor& tensor = shard.at("tensor").tensor();
    require_layout(tensor, part.dtype, shape_from(metadata.at("shard_sizes")));
    part.pieces.push_back({tensor, shape_from(metadata.at("shard_offsets"))});
  }
}

}  // namespace

bool is_distributed(Value value) {
  if (!is_tensor_subclass(value)) return false;
  const Global& type = value.object().arguments.at(1).global();
  return type.module.starts_with("torch.distributed.") &&
         (type.name == "DTensor" || type.name == "ShardedTensor");
}

LocalPart local_part(Value distributed) {
  // (rebuild function, class, (class, dtype, shape, ...), state)
  const Value call = distributed.object().arguments;
  LocalPart part{.dtype = dtype_from(call.at(2).at(1)), .shape = shape_from(call.at(2).at(2))};
  if (std::ranges::any_of(part.shape, [](std::int64_t size) { return size < 0; }))
    corrupt("the distributed tensor's shape {} has a negative size", shape_text(part.shape));
  if (call.at(1).global().name == "DTensor") {
    read_dtensor(call.at(3), part);
  } else {
    read_sharded_tensor(call.at(3), part);
  }
  return part;
}

Tensor join_parts(std::span<const LocalPart* const> parts, std::span<const std::string> files) {
  std::vector<Piece> pieces;
  std::vector<std::size_t> owners;
  std::set<std::pair<Shape, Shape>> boxes;
  for (std::size_t rank = 0; rank < parts.size(); ++rank) {
    for (const Piece& piece : parts[rank]->pieces) {
      if (!boxes.emplace(piece.origin, piece.source.shape()).second) continue;
      pieces.push_back(piece);
      owners.push_back(rank);
    }
  }
  return assemble(parts.front()->dtype, parts.front()->shape, std::move(pieces),
                  [&](std::size_t piece) { return files[owners[piece]]; });
}

}  // namespace ckpt
