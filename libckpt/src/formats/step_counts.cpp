#include "formats/step_counts.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "formats/folder.hpp"
#include "tree/provenance.hpp"

namespace ckpt {

void StepCounts::add(const std::string& file, const std::string& tensor, double step) {
  InFile& known = by_file_.try_emplace(file, InFile{tensor, step}).first->second;
  ++known.counts;
  varies_within_a_file_ = varies_within_a_file_ || known.step != step;
}

void StepCounts::require_one_save(Checkpoint& out) const {
  if (varies_within_a_file_ || by_file_.empty()) return;
  const auto& [fullest_file, fullest] =
      *std::ranges::max_element(by_file_, {}, [](const auto& entry) { return entry.second.counts; });
  for (const auto& [file, own] : by_file_) {
    if (own.step == fullest.step) continue;
    const std::string difference =
        fmt::format("tensor \"{}\" is {}, like every step count in this file, but those in {} are all {}",
                    own.first_tensor, own.step, fullest_file, fullest.step);
    if (own.counts > 1) fail_mixed(file, difference);
    add_doubt(out, Doubt::Kind::mixed,
              fmt::format("in {}, {}, so the file is from another save, unless training skipped some updates "
                          "of that parameter",
                          file, difference));
  }
}

}  // namespace ckpt
