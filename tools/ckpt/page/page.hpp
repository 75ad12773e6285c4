// `--html`: one page that holds its own style, script and data. page.js describes the data.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ckpt/statistics.hpp"

#include "arguments.hpp"
#include "console.hpp"

namespace ckpt::cli {

constexpr std::size_t kHistogramBins = 48;

/// Lines of a heading and a text. An empty heading goes on with the one before.
using Facts = std::vector<std::pair<std::string, std::string>>;

class PageOutput {
 public:
  void declare(Arguments& arguments);

  [[nodiscard]] bool is_wanted() const { return path_.has_value(); }
  /// Throws if the page could not be written. Call it before any long work.
  void validate(const Console& console) const;
  /// Adds the console's notes to the facts of `data`.
  /// The page shows what is in `source`, and so is no more readable than that.
  void write(Json data, const Origin& source, Console& console) const;

 private:
  [[nodiscard]] bool is_for_standard_output() const {
    return path_ == "" || path_ == "-" || path_ == "/dev/stdout";
  }

  std::optional<std::string> path_;
  bool overwrite_ = false;
};

/// The part of a tensor's entry that both pages have.
[[nodiscard]] Json entry_json(const std::string& path, const Tensor& tensor);
[[nodiscard]] Json histogram_json(Interval interval, const std::vector<Histogram>& series);

}  // namespace ckpt::cli
