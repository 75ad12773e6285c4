#include "formats/safetensors.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "codecs/json.hpp"
#include "formats/torch/rebuild.hpp"
#include "io/window.hpp"
#include "stream/shared_blocks.hpp"
#include "tensor/lost.hpp"
#include "tensor/source.hpp"

namespace ckpt {
namespace {

constexpr std::uint64_t kLengthSize = 8;
constexpr std::uint64_t kLargestHeader = 100'000'000;  // the safetensors library's own limit
constexpr std::string_view kMetadataKey = "__metadata__";

struct DTypeName {
  std::string_view name;
  DType dtype;
};

constexpr auto kDTypeNames = std::to_array<DTypeName>({
    {"BOOL", DType::boolean},
    {"U8", DType::uint8},
    {"U16", DType::uint16},
    {"U32", DType::uint32},
    {"U64", DType::uint64},
    {"I8", DType::int8},
    {"I16", DType::int16},
    {"I32", DType::int32},
    {"I64", DType::int64},
    {"F16", DType::float16},
    {"BF16", DType::bfloat16},
    {"F32", DType::float32},
    {"F64", DType::float64},
    {"C64", DType::complex64},
    {"F8_E4M3", DType::float8_e4m3fn},
    {"F8_E4M3FNUZ", DType::float8_e4m3fnuz},
    {"F8_E5M2", DType::float8_e5m2},
    {"F8_E5M2FNUZ", DType::float8_e5m2fnuz},
    {"F8_E8M0", DType::float8_e8m0fnu},
    {"F4", DType::float4_e2m1fn_x2},  // its shape counts 4-bit values, where PyTorch counts pairs
});

struct Located {
  NamedTensor named;
  std::uint64_t begin;
};

Located read_entry(const SourcePtr& file, std::uint64_t data_start, const std::string& name, Value entry) {
  const auto* known = std::ranges::find(kDTypeNames, entry.at("dtype").text(), &DTypeName::name);
  if (known == kDTypeNames.end())
    unsupported("the safetensors dtype {} has no equivalent in PyTorch", entry.at("dtype").text());
  Shape shape = shape_from(entry.at("shape"));
  if (known->dtype == DType::float4_e2m1fn_x2) {
    if (shape.empty() || shape.back() % 2 != 0)
      unsupported("PyTorch stores F4 values in pairs, so it cannot hold the shape {}", shape_text(shape));
    shape.back() /= 2;
  }
  const std::int64_t begin = entry.at("data_offsets").at(0).as_integer();
  const std::int64_t end = entry.at("data_offsets").at(1).as_integer();
  if (begin < 0 || end < begin) corrupt("the header gives it the invalid data offsets {} to {}", begin, end);
  if (std::cmp_greater(end, file->size() - data_start)) {
    corrupt("the file is truncated: the tensor ends at byte {}, but the file has {} bytes; copy it again",
            data_start + static_cast<std::uint64_t>(end), file->size());
  }
  const std::uint64_t start = data_start + static_cast<std::uint64_t>(begin);
  auto storage = std::make_shared<Storage>(window(file, start, static_cast<std::uint64_t>(end - begin)));
  return {{name, contiguous_tensor(known->dtype, std::move(shape), std::move(storage))}, start};
}

Value read_header(const ByteSource& source, std::uint64_t size, Tree& tree) {
  if (size > kLargestHeader)
    corrupt("the file is damaged: it declares a header of {} bytes, but safetensors allows at most {}", size,
            kLargestHeader);
  return parse_json(source.read(kLengthSize, size), tree);
}

Value header_entry(Tree& tree, const Tensor& tensor, std::uint64_t begin) {
  Shape shape = tensor.shape();
  if (tensor.dtype() == DType::float4_e2m1fn_x2) shape.back() *= 2;
  const Value entry = tree.dict();
  tree.set(entry, "dtype",
           tree.string(std::ranges::find(kDTypeNames, tensor.dtype(), &DTypeName::dtype)->name));
  tree.set(entry, "shape", shape_value(tree, shape));
  tree.set(entry, "data_offsets",
           shape_value(tree, {static_cast<std::int64_t>(begin),
                              static_cast<std::int64_t>(begin + tensor.byte_size())}));
  return entry;
}

}  // namespace

bool starts_like_safetensors(std::string_view head) {
  // No header reaches 4 GiB, which tells the length from the start of a text file.
  return head.size() > kLengthSize && head[kLengthSize] == '{' && load<std::uint32_t>(&head[4]) == 0;
}

Safetensors read_safetensors(const SourcePtr& source) {
  const auto header_size = load<std::uint64_t>(source->read(0, kLengthSize).data());
  Tree tree;
  const Value header = read_header(*source, header_size, tree);

  Safetensors result;
  std::vector<Located> located;
  for (const auto& [key, entry] : header.dict()) {
    if (!key.is_string(kMetadataKey)) {
      located.push_back(in_tensor(
          key.text(), [&] { return read_entry(source, kLengthSize + header_size, key.text(), entry); }));
    } else if (!entry.is_none()) {
      for (const auto& [name, text] : entry.dict()) result.metadata[name.text()] = text.text();
    }
  }
  std::ranges::stable_sort(
      located, {}, [](const Located& at) { return std::pair(at.begin, at.named.tensor.byte_size()); });
  std::uint64_t position = kLengthSize + header_size;
  for (Located& at : located) {
    if (at.begin != position) {
      corrupt("tensor \"{}\" starts at byte {}, but the data before it ends at {}", at.named.name, at.begin,
              position);
    }
    position += at.named.tensor.byte_size();
    result.tensors.push_back(std::move(at.named));
  }
  if (position != source->size())
    corrupt("the tensors end at byte {}, but the file has {} bytes", position, source->size());
  return result;
}

SourcePtr with_announced_size(const SourcePtr& source) {
  const auto header_size = load<std::uint64_t>(source->read(0, kLengthSize).data());
  Tree tree;
  std::int64_t end = 0;
  for (const auto& [key, entry] : read_header(*source, header_size, tree).dict()) {
    if (!key.is_string(kMetadataKey)) end = std::max(end, entry.at("data_offsets").at(1).as_integer());
  }
  return lost_bytes(source, kLengthSize + header_size + static_cast<std::uint64_t>(end),
                    std::string(kCutOff));
}

void read_safetensors_file(const SourcePtr& file, Checkpoint& out) {
  Safetensors content = read_safetensors(file);
  out.root = out.tree.dict();
  for (auto& [name, tensor] : content.tensors)
    out.tree.set(out.root, name, out.tree.tensor(std::move(tensor)));
  out.metadata = std::move(content.metadata);
  out.origin.format = Format::safetensors;
  out.origin.layout = "safetensors";
}

void salvage_safetensors_file(const SourcePtr& file, Checkpoint& out) {
  read_safetensors_file(with_announced_size(file), out);
}

void announce_safetensors_header(const SourcePtr& file) {
  file->will_read(kLengthSize,
                  std::min(load<std::uint64_t>(file->read(0, kLengthSize).data()), kLargestHeader));
}

bool safetensors_can_hold(const Tensor& tensor) {
  if (tensor.dtype() == DType::float4_e2m1fn_x2 && tensor.shape().empty()) return false;
  return tensor.has_data() && std::ranges::count(kDTypeNames, tensor.dtype(), &DTypeName::dtype) > 0;
}

FilePlan plan_safetensors(Safetensors content, bool for_reflink) {
  std::ranges::stable_sort(content.tensors, std::greater(),
                           [](const NamedTensor& named) { return element_size(named.tensor.dtype()); });
  Tree tree;
  const Value header = tree.dict();
  const Value metadata = tree.dict();
  for (const auto& [name, text] : content.metadata) tree.set(metadata, name, tree.string(text));
  if (!content.metadata.empty()) tree.set(header, kMetadataKey, metadata);
  std::uint64_t position = 0;
  for (const auto& [name, tensor] : content.tensors) {
    if (name == kMetadataKey || header.dict().contains(name) || !safetensors_can_hold(tensor)) {
      unsupported("safetensors cannot hold tensor \"{}\"", name);
    }
    tree.set(header, name, header_entry(tree, tensor, position));
    position = checked_add(position, tensor.byte_size());
  }
  std::string json = to_json(header);
  json.resize(divide_up(json.size(), kLengthSize) * kLengthSize, ' ');
  if (for_reflink && !content.tensors.empty()) {
    const NamedTensor& largest = *std::ranges::max_element(
        content.tensors, {}, [](const NamedTensor& named) { return named.tensor.byte_size(); });
    const auto start =
        static_cast<std::uint64_t>(header.at(largest.name).at("data_offsets").at(0).as_integer());
    const std::uint64_t padding = padding_to_share(largest.tensor, kLengthSize + json.size() + start, 1);
    if (padding % kLengthSize == 0) json.append(padding, ' ');
  }
  if (json.size() > kLargestHeader)
    unsupported("{} tensors are too many for one safetensors file", content.tensors.size());

  std::string length;
  append<std::uint64_t>(length, json.size());
  FilePlan plan;
  plan.add_bytes(length + json);
  for (NamedTensor& named : content.tensors) plan.add_tensor(std::move(named));
  return plan;
}

}  // namespace ckpt
