#include "ckpt/average.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "pytorch/names.hpp"
#include "pytorch/quantization.hpp"
#include "pytorch/roles.hpp"
#include "pytorch/weight_kinds.hpp"
#include "tensor/numbers.hpp"
#include "tensor/one_nan.hpp"
#include "tensor/source.hpp"
#include "tree/doubts.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

/// The type of each half of a complex number, or else the dtype itself.
DType real_type(DType dtype) {
  switch (dtype) {
    case DType::complex32: return DType::float16;
    case DType::complex64: return DType::float32;
    case DType::complex128: return DType::float64;
    default: return dtype;
  }
}

class MeanSource final : public Tensor::Source {
 public:
  MeanSource(DType dtype, std::vector<Tensor> tensors, std::vector<double> coefficients)
      : Source(dtype, tensors.front().shape()),
        tensors_(std::move(tensors)),
        coefficients_(std::move(coefficients)) {}

  void read(std::int64_t first, std::span<std::byte> out) const override {
    const std::size_t width = element_size(dtype());
    const std::size_t most = scattered() ? kBlockSize : kBlockSize / sizeof(double) / 4;
    const double total = std::accumulate(coefficients_.begin(), coefficients_.end(), 0.0);
    Buffer buffer;
    std::vector<double> numbers;
    std::vector<double> sums;
    while (!out.empty()) {
      const std::size_t count = std::min(most, out.size() / width);
      numbers.resize(count * numbers_per_element(dtype()));
      sums.assign(numbers.size(), -0.0);  // 0.0 would take the sign off a -0.0
      for (std::size_t input = 0; input < tensors_.size(); ++input) {
        const double coefficient = coefficients_[input];
        if (coefficient == 0) continue;  // 0 times infinity would be NaN
        const std::span<std::byte> elements = buffer.take(count * element_size(tensors_[input].dtype()));
        tensors_[input].read(first, elements);
        decode(tensors_[input].dtype(), elements, numbers);
        for (std::size_t index = 0; index < sums.size(); ++index) sums[index] += coefficient * numbers[index];
      }
      for (double& sum : sums) sum = with_one_nan(sum / total);
      convert(DType::float64, std::as_bytes(std::span(sums)), real_type(dtype()), out.first(count * width));
      first += static_cast<std::int64_t>(count);
      out = out.subspan(count * width);
    }
  }

  void will_read(std::int64_t first, std::int64_t count) const override {
    for (const Tensor& tensor : tensors_) tensor.source().will_read(first, count);
  }

  void list_storages(std::vector<const Storage*>& out) const override {
    for (const Tensor& tensor : tensors_) tensor.source().list_storages(out);
  }

  [[nodiscard]] bool scattered() const override {
    return std::ranges::any_of(tensors_, [](const Tensor& tensor) { return tensor.source().scattered(); });
  }

 private:
  std::vector<Tensor> tensors_;
  std::vector<double> coefficients_;
};

std::vector<double> coefficients_for(std::size_t inputs, const AverageOptions& options, Checkpoint& out) {
  if (options.coefficients.empty()) return std::vector(inputs, 1.0);
  if (options.coefficients.size() != inputs) {
    bad_request("got {} for {}; give one coefficient for each checkpoint",
                counted(options.coefficients.size(), "coefficient"), counted(inputs, "checkpoint"));
  }
  const double total = std::accumulate(options.coefficients.begin(), options.coefficients.end(), 0.0);
  constexpr double kRounding = 1e-9;
  if (!std::isfinite(total) || !(total > kRounding * std::ranges::max(options.coefficients)))
    bad_request("the coefficients must add up to more than 0");
  if (std::abs(total - 1) > kRounding)
    out.note(fmt::format("divided the coefficients by their sum, {:.6g}", total));
  return options.coefficients;
}

void require_same_keys(Value weights, Value last, const std::string& last_name) {
  for (const bool extra : {true, false}) {
    Names unshared = keys_of(extra ? weights : last);
    std::erase_if(unshared,
                  [&](const std::string& key) { return (extra ? last : weights).dict().contains(key); });
    if (unshared.empty()) continue;
    bad_request({{Action::compare, "to see how the two differ"}}, "the checkpoint {} {}, which {} {}",
                extra ? "has" : "lacks", list_some(unshared, 3), last_name, extra ? "lacks" : "has");
  }
}

bool is_averaged(DType dtype) {
  return is_cast_target(real_type(dtype));
}

/// Throws unless the entry can be averaged with the last checkpoint's entry, or be copied from there.
void require_compatible(Value value, Value last, const std::string& last_name,
                        const Quantization& quantization) {
  for (const NamedTensor& inner : list_tensors(value)) {
    if (quantization.covers(inner.tensor))
      unsupported(
          "the tensor belongs to quantized weights, which cannot be averaged; average the checkpoints before "
          "quantizing");
  }
  if (!is_tensor_like(value) && !is_tensor_like(last)) return;
  if (!value.is(Kind::tensor) || !value.tensor().has_data() || !is_numeric(value.tensor().dtype())) {
    unsupported("only dense numeric tensors with data can be averaged, and this entry is not one");
  }
  const Tensor& tensor = value.tensor();
  if (!is_averaged(tensor.dtype()) && is_floating_point(tensor.dtype())) {
    unsupported(
        "the dtype is {}, and quantized weights cannot be averaged; average the checkpoints before "
        "quantizing",
        dtype_name(tensor.dtype()));
  }
  if (!last.is(Kind::tensor) || tensor.shape() != last.tensor().shape() ||
      is_averaged(tensor.dtype()) != is_averaged(last.tensor().dtype()) ||
      is_complex(tensor.dtype()) != is_complex(last.tensor().dtype())) {
    bad_request("the entry is {} in this checkpoint, but {} in {}", repr(value), repr(last), last_name);
  }
}

/// The safetensors metadata that all of the inputs have.
std::map<std::string, std::string> common_metadata(std::span<const Checkpoint> checkpoints) {
  std::map<std::string, std::string> common = checkpoints.back().metadata;
  for (const Checkpoint& input : checkpoints) {
    std::erase_if(common, [&](const auto& entry) {
      return !input.metadata.contains(entry.first) || input.metadata.at(entry.first) != entry.second;
    });
  }
  for (const Checkpoint& input : checkpoints) {
    for (const std::string& key : entries_that_loaders_need(input.metadata)) {
      if (!common.contains(key))
        fail(
            ErrorKind::bad_request, input.origin.name, {{Action::drop_metadata, "to average them anyway"}},
            "the checkpoints differ in the safetensors metadata \"{}\", which says how to read their weights",
            key);
    }
  }
  return common;
}

DType widest_dtype(std::span<const Tensor> tensors) {
  const DType widest = std::ranges::max(tensors, {}, [](const Tensor& tensor) {
                         return element_size(tensor.dtype());
                       }).dtype();
  // Neither float16 nor bfloat16 can represent all values of the other.
  const bool mixes_half_types = std::ranges::any_of(tensors, [&](const Tensor& tensor) {
    return tensor.dtype() != widest && element_size(tensor.dtype()) == element_size(widest);
  });
  return mixes_half_types ? DType::float32 : widest;
}

}  // namespace

Checkpoint average(std::span<const Checkpoint> checkpoints, const AverageOptions& options) {
  if (checkpoints.size() < 2) bad_request("an average needs at least two checkpoints");
  Checkpoint out;
  const std::vector<double> coefficients = coefficients_for(checkpoints.size(), options, out);
  Tree scratch;
  std::vector<Value> inputs;
  for (const Checkpoint& input : checkpoints) {
    inputs.push_back(
        in_file(input.origin.name, [&] { return state_dict_of(scratch, choose_weights(input.root)); }));
    add_inputs(out, input);
    inherit_missing_weights(out, input);
  }
  const std::string& last_name = checkpoints.back().origin.name;
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    in_file(checkpoints[input].origin.name, [&] {
      require_same_keys(inputs[input], inputs.back(), last_name);
      require_readable_weights(inputs[input], "the checkpoints cannot be averaged");
      const Quantization quantization(inputs[input]);
      for (const auto& [key, value] : inputs[input].dict()) {
        in_tensor(key.text(),
                  [&] { require_compatible(value, inputs.back().at(key.text()), last_name, quantization); });
      }
    });
  }

  out.root = out.tree.copy(inputs.back());
  out.metadata = common_metadata(checkpoints);
  std::vector<NamedTensor> averaged;
  for (const auto& [key, value] : out.root.dict()) {
    if (value.is(Kind::tensor) && is_averaged(value.tensor().dtype()))
      averaged.push_back({key.text(), value.tensor()});
  }
  const std::vector<std::size_t> firsts = first_of_ties(averaged);
  for (std::size_t index = 0; index < averaged.size(); ++index) {
    const std::string& key = averaged[index].name;
    const std::string& twin = averaged[firsts[index]].name;
    std::vector<Tensor> tensors;
    bool tied_in_all = firsts[index] != index;
    for (const Value input : inputs) {
      tensors.push_back(input.at(key).tensor());
      tied_in_all = tied_in_all && tensors.back().is_tied_to(input.at(twin).tensor());
    }
    const DType dtype = widest_dtype(tensors);
    out.tree.set(out.root, key,
                 out.tree.tensor(tied_in_all ? out.root.at(twin).tensor()
                                             : Tensor(std::make_shared<MeanSource>(dtype, std::move(tensors),
                                                                                   coefficients))));
  }
  return out;
}

}  // namespace ckpt
