// The HTML report: one page that holds its own style, script and data. page.js describes the data.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "commands/command.hpp"
#include "ops/histogram.hpp"
#include "tree/provenance.hpp"

namespace ckpt::commands {

constexpr std::size_t kHistogramBins = 48;

struct PageRequest {
  /// Without one, the page is only returned.
  std::optional<Location> file;
  bool overwrite = false;

  /// Throws if the page could not be written. Call it before any long work.
  void validate() const;

  /// Makes the page, with the notes among its facts, and writes it if there is a file. It shows what is in
  /// the inputs, and so is no more readable than they are.
  [[nodiscard]] std::string write(Json data, std::span<const Note> notes, std::span<const Input> inputs,
                                  const Context& context) const;
};

/// The part of a tensor's entry that both pages have.
[[nodiscard]] Json entry_json(const std::string& path, const Tensor& tensor);
[[nodiscard]] Json histogram_json(Interval interval, const std::vector<Histogram>& series);

}  // namespace ckpt::commands
