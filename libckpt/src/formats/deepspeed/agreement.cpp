#include "formats/deepspeed/agreement.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "tensor/lost.hpp"
#include "tensor/numbers.hpp"
#include "tensor/source.hpp"
#include "tree/provenance.hpp"

namespace ckpt::deepspeed {
namespace {

constexpr std::size_t kSamplesPerFile = 4;
constexpr std::int64_t kSampleSize = 64;

}  // namespace

bool is_rounding_of(double stored, DType dtype, double master) {
  if (!std::isfinite(stored) || !std::isfinite(master)) return true;
  const int bits = dtype == DType::bfloat16 ? 7 : dtype == DType::float16 ? 10 : 23;
  const double smallest_step = dtype == DType::float16 ? 0x1p-24 : 0x1p-126;
  return std::abs(stored - master) <= std::max(std::ldexp(std::abs(master), -bits), smallest_step);
}

void Agreement::sample(const NamedTensor& master, Stripes stripes, std::span<const std::string> files) {
  const Value stored = stage_.weights.get(master.name);
  if (!stored.is(Kind::tensor) || stored.tensor().shape() != master.tensor.shape()) return;
  if (is_lost(master.tensor) || is_lost(stored.tensor())) return;
  for (std::int64_t first = 0, length = 0; first < master.tensor.numel(); first += length) {
    const std::int64_t position = stripes.skip + first;
    length = stripes.length - (position % stripes.length);
    std::vector<Sample>& samples = by_file_[files[static_cast<std::size_t>(position / stripes.length)]];
    if (samples.size() == kSamplesPerFile) continue;
    const std::int64_t count = std::min({length, kSampleSize, master.tensor.numel() - first});
    samples.push_back({master, stored.tensor(), first, count});
    for (const Tensor* tensor : {&master.tensor, &stored.tensor()}) tensor->source().will_read(first, count);
  }
}

Agreement::Evidence Agreement::compare(std::span<const Sample> samples) {
  Evidence evidence;
  for (const auto& [master, stored, first, count] : samples) {
    const std::vector<double> exact = peek(master.tensor, first, count);
    const std::vector<double> rounded = peek(stored, first, count);
    int differing = 0;
    for (std::size_t index = 0; index < std::min(exact.size(), rounded.size()); ++index)
      differing += is_rounding_of(rounded[index], stored.dtype(), exact[index]) ? 0 : 1;
    ++evidence.samples;
    if (differing == 0) continue;
    ++evidence.differing_samples;
    evidence.differing_elements += differing;
    evidence.example = master.name;
  }
  return evidence;
}

void Agreement::require_one_save(std::optional<std::int64_t> optimizer_step) const {
  std::map<std::string, Evidence> evidence;
  for (const auto& [file, samples] : by_file_) evidence.emplace(file, compare(samples));
  // A script may clamp one parameter after each step, so a lone difference proves nothing.
  const auto disagrees = [](const auto& entry) {
    return entry.second.differing_elements > 1 && 2 * entry.second.differing_samples > entry.second.samples;
  };
  const auto agrees = [](const auto& entry) { return entry.second.differing_samples == 0; };
  const std::optional<std::int64_t> expected_step = steps_taken(stage_);
  const std::string& model_file = stage_.model_file.origin.name;
  const auto odd = std::ranges::find_if(evidence, disagrees);
  if (odd == evidence.end()) return;
  const std::string difference =
      fmt::format("this rank's master weights for tensor \"{}\" do not match the weights in {}",
                  odd->second.example, model_file);
  if (std::ranges::any_of(evidence, agrees)) fail_mixed(odd->first, difference);
  if (optimizer_step && expected_step && optimizer_step != expected_step) {
    fail_mixed(odd->first, fmt::format("{}, and the optimizer is at step {} instead of {}", difference,
                                       *optimizer_step, *expected_step));
  }
  add_doubt(stage_.out, Doubt::Kind::mixed,
            fmt::format("the weights in {} (such as \"{}\") differ from the optimizer's master weights, so "
                        "either they were changed before saving or the file is from another run",
                        model_file, odd->second.example));
}

std::optional<std::int64_t> steps_taken(const Stage& stage) {
  const Value steps = stage.saved("global_steps");
  const Value skipped = stage.saved("skipped_steps");
  if (!steps.is(Kind::integer) || !skipped.is(Kind::integer) || steps.as_integer() < 0 ||
      skipped.as_integer() < 0)
    return std::nullopt;
  return steps.as_integer() - skipped.as_integer();
}

}  // namespace ckpt::deepspeed
