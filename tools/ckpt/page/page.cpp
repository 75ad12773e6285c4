#include "page/page.hpp"

#include <filesystem>
#include <fstream>

#include <unistd.h>

#include "ckpt/save.hpp"
#include "ckpt/text.hpp"

#include "assets.hpp"
#include "json.hpp"
#include "signals.hpp"
#include "units.hpp"

namespace ckpt::cli {
namespace {

/// Control characters and invalid UTF-8 show as they do on a terminal.
void make_printable(Json& data) {
  if (data.is_string()) data = printable(data.get_ref<const std::string&>());
  if (!data.is_structured()) return;
  for (Json& part : data) make_printable(part);
}

/// Without a `<`, no name can end the element that the data is in.
std::string embedded(const Json& data) {
  std::string text;
  for (const char letter : data.dump()) letter == '<' ? text += "\\u003c" : text += letter;
  return text;
}

std::string page_text(const Json& data) {
  std::string page(kPageHtml);
  const auto put = [&page](std::string_view mark, const std::string& content) {
    page.replace(page.find(mark), mark.size(), content);
  };
  put("<!-- style -->", fmt::format("<style>\n{}</style>", kPageStyle));
  put("<!-- script -->", fmt::format("<script id=\"data\" type=\"application/json\">{}</script>\n"
                                     "<script type=\"module\">\n{}</script>",
                                     embedded(data), kPageScript));
  return page;
}

bool is_page_or_empty(const std::string& path) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return false;
  const std::string_view expected = kPageHtml.substr(0, kPageHtml.find("<html"));
  std::string start(expected.size(), '\0');
  return std::ifstream(path).read(start.data(), std::ssize(start)).gcount() == 0 || start == expected;
}

}  // namespace

void PageOutput::declare(Arguments& arguments) {
  arguments.flag_or_option(
      {"--html", "FILE", "Write a page with a searchable tree and histograms, to FILE or standard output"},
      path_);
  arguments.flag("-f,--force", overwrite_, "Replace an existing page");
}

void PageOutput::validate(const Console& console) const {
  if (!is_wanted()) {
    if (overwrite_) usage_error("--force is for the page of --html");
  } else if (is_for_standard_output()) {
    if (console.json()) usage_error("--json and --html both want standard output; name a file after --html");
    if (path_->empty() && isatty(STDOUT_FILENO) == 1)
      usage_error("name a file after --html, as in --html report.html");
  } else if (std::error_code ignored; std::filesystem::exists(*path_, ignored)) {
    // This keeps every input safe, whatever its name.
    if (!is_page_or_empty(*path_))
      usage_error("{}: it exists and is no such page; name a new file after --html", *path_);
    if (!overwrite_) usage_error("{}: it exists already; pass --force to replace it", *path_);
  }
}

void PageOutput::write(Json data, const Origin& source, Console& console) const {
  for (const Note& note : console.notes_given())
    data["facts"].push_back(
        Json::array({note.level == Note::Level::warning ? "warning" : "note", note.text}));
  make_printable(data);
  const std::string page = page_text(data);
  if (is_for_standard_output()) {
    console.verbatim(page);
    return;
  }
  const DeferredSignals deferred;
  save_text(page, *path_, overwrite_, source);
  if (!console.json() && !console.quiet()) console.print("wrote {}: {}", *path_, size_text(page.size()));
}

Json entry_json(const std::string& path, const Tensor& tensor) {
  return {{"path", path},
          {"text", fmt::format("{} {}", dtype_name(tensor.dtype()), shape_text(tensor.shape()))},
          {"bytes", tensor.has_data() ? tensor.byte_size() : 0}};
}

Json histogram_json(Interval interval, const std::vector<Histogram>& series) {
  return {{"low", interval.low}, {"high", interval.high}, {"counts", series}};
}

}  // namespace ckpt::cli
