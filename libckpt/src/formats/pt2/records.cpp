#include "formats/pt2/records.hpp"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "codecs/json.hpp"
#include "formats/file.hpp"
#include "formats/torch/archive.hpp"
#include "io/storage.hpp"
#include "tensor/source.hpp"

namespace ckpt::pt2 {
namespace {

// PyTorch raises the minor version only for additions. Those that matter to a graph are refused by name.
constexpr std::int64_t kSchemaMajor = 8;
constexpr const char* kModelRecord = "models/model.json";
constexpr const char* kWeightsFolder = "data/weights/";
constexpr const char* kWeightsRecord = "data/weights/model_weights_config.json";

constexpr auto kNumberedDTypes = std::to_array<std::pair<std::int64_t, DType>>({{1, DType::uint8},
                                                                                {2, DType::int8},
                                                                                {3, DType::int16},
                                                                                {4, DType::int32},
                                                                                {5, DType::int64},
                                                                                {6, DType::float16},
                                                                                {7, DType::float32},
                                                                                {8, DType::float64},
                                                                                {9, DType::complex32},
                                                                                {10, DType::complex64},
                                                                                {11, DType::complex128},
                                                                                {12, DType::boolean},
                                                                                {13, DType::bfloat16},
                                                                                {28, DType::uint16},
                                                                                {29, DType::float8_e4m3fn},
                                                                                {30, DType::float8_e5m2},
                                                                                {31, DType::float8_e4m3fnuz},
                                                                                {32, DType::float8_e5m2fnuz},
                                                                                {33, DType::float8_e8m0fnu},
                                                                                {34, DType::uint32},
                                                                                {35, DType::uint64}});

std::string top_folder_of(const ZipReader& zip) {
  const std::string first = zip.entries().empty() ? "" : zip.entries().front().name;
  return first.substr(0, first.find('/') + 1);
}

Shape fixed_sizes(Value sizes) {
  Shape shape;
  for (const Value size : sizes.items()) shape.push_back(size.at("as_int").as_integer());
  return shape;
}

std::string device_text(Value device) {
  const Value index = device.get("index");
  return device.at("type").text() + (index.is_none() ? "" : fmt::format(":{}", index.as_integer()));
}

}  // namespace

bool is_exported_archive(const ZipReader& zip) {
  return zip.find(top_folder_of(zip) + "archive_format") != nullptr;
}

DType dtype_numbered(std::int64_t number) {
  const auto* found = std::ranges::find(kNumberedDTypes, number, &std::pair<std::int64_t, DType>::first);
  if (found == kNumberedDTypes.end()) unsupported("the archive has the unknown dtype number {}", number);
  return found->second;
}

const Dict::Entry& choice_in(Value choice) {
  if (choice.dict().size() != 1)
    corrupt("the graph has {} where an object with one key was expected", repr(choice));
  return *choice.dict().begin();
}

Records::Records(const SourcePtr& file) : zip_(file), top_folder_(top_folder_of(zip_)) {
  if (zip_.find(top_folder_ + kModelRecord) == nullptr)
    unsupported(
        "the .pt2 archive holds no graph of torch.export.save; a package that AOTInductor compiled has only "
        "machine code");
  model_ = parse_json(text_of(kModelRecord), json_);
  const Value version = model_.at("schema_version");
  if (version.at("major").as_integer() != kSchemaMajor)
    unsupported("the archive has the schema version {}.{}, but only version {} is known",
                version.at("major").as_integer(), version.at("minor").as_integer(), kSchemaMajor);
  if (zip_.find(top_folder_ + kWeightsRecord) == nullptr)
    unsupported("the archive has no {}; export the model again with PyTorch 2.9 or newer", kWeightsRecord);
  weights_ = parse_json(text_of(kWeightsRecord), json_).at("config");
  is_big_endian_ = zip_.find(top_folder_ + "byteorder") != nullptr && means_big_endian(text_of("byteorder"));
}

const ZipReader::Entry& Records::entry(const std::string& record) const {
  const ZipReader::Entry* found = zip_.find(top_folder_ + record);
  if (found == nullptr) corrupt("the zip record {} is missing", record);
  return *found;
}

std::string Records::text_of(const std::string& record) const {
  return zip_.read(entry(record))->read_all();
}

std::vector<std::string> Records::modules() const {
  std::vector<std::string> names;
  for (const Value module : graph_module().at("module_call_graph").items())
    names.push_back(module.at("fqn").text());
  return names;
}

Value Records::payload(Tree& tree, const std::string& folder, Value description) {
  const std::string record = folder + description.at("path_name").text();
  std::shared_ptr<const Storage>& storage = storages_[record];
  if (!storage) storage = zip_.open(entry(record));
  if (description.at("use_pickle").as_bool())
    unsupported(
        "it is a tensor subclass or a custom object, which the archive holds as a pickle; save the model's "
        "state_dict() with torch.save instead");

  const Value meta = description.at("tensor_meta");
  if (meta.at("layout").as_integer() != kStridedLayout) unsupported("it is not a dense tensor");
  const DType dtype = dtype_numbered(meta.at("dtype").as_integer());
  const Shape shape = fixed_sizes(meta.at("sizes"));
  const Shape strides = fixed_sizes(meta.at("strides"));
  // A model that was built on the meta device, or of fake tensors, has empty records.
  if (storage->size() == 0 && element_count(shape) > 0)
    return tree.tensor({.tensor = Tensor::meta(dtype, shape, strides), .device = "meta"});
  const View view{.storage = storage,
                  .offset = meta.at("storage_offset").at("as_int").as_integer(),
                  .strides = strides,
                  .big_endian = is_big_endian_};
  return tree.tensor(
      {.tensor = strided_tensor(dtype, shape, view), .device = device_text(meta.at("device"))});
}

Value Records::state_dict(Tree& tree) {
  // The signature lists all parameters and then all buffers, but a state dict goes module by module.
  std::unordered_map<std::string, std::size_t> module_positions;
  for (const std::string& module : modules()) module_positions.emplace(module, module_positions.size());
  std::multimap<std::size_t, std::string> names;
  for (const Value spec : graph_module().at("signature").at("input_specs").items()) {
    const auto& [kind, input] = choice_in(spec);
    const bool is_buffer = kind.is_string("buffer") && input.at("persistent").as_bool();
    if (!is_buffer && !kind.is_string("parameter")) continue;
    const std::string& name = input.at(is_buffer ? "buffer_name" : "parameter_name").text();
    const std::size_t dot = name.rfind('.');
    const std::string module = dot == std::string::npos ? "" : name.substr(0, dot);
    names.emplace(module_positions.emplace(module, module_positions.size()).first->second, name);
  }

  const Value weights = tree.ordered_dict();
  const auto add = [&](const std::string& name) {
    tree.set(weights, name,
             in_tensor(name, [&] { return payload(tree, kWeightsFolder, weights_.at(name)); }));
  };
  for (const auto& [position, name] : names) add(name);
  for (const auto& [name, description] : weights_.dict()) {
    if (!weights.dict().contains(name.text())) add(name.text());
  }
  return weights;
}

bool Records::is_parameter(std::string_view name) const {
  return weights_.at(name).at("is_param").as_bool();
}

bool Records::requires_grad(std::string_view name) const {
  return weights_.at(name).at("tensor_meta").at("requires_grad").as_bool();
}

Value Records::constants(Tree& tree) {
  const std::string folder = "data/constants/";
  const Value constants = tree.dict();
  for (const Dict::Entry& constant :
       parse_json(text_of(folder + "model_constants_config.json"), json_).at("config").dict()) {
    const std::string& name = constant.key.text();
    tree.set(constants, name, in_tensor(name, [&] { return payload(tree, folder, constant.value); }));
  }
  return constants;
}

Checkpoint Records::example_inputs() const {
  const ZipReader::Entry* record = zip_.find(top_folder_ + "data/sample_inputs/model.pt");
  if (record == nullptr || record->size == 0) return {};
  return read_file(verified_bytes(*zip_.open(*record)));
}

void Records::verify_other_records() const {
  for (const ZipReader::Entry& record : zip_.entries()) {
    if (!record.name.starts_with(top_folder_ + kWeightsFolder) && record.name != top_folder_ + kModelRecord)
      zip_.open(record)->verify();
  }
}

}  // namespace ckpt::pt2
