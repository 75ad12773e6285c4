#include "commands/page/page.hpp"

#include <set>

#include "assets.hpp"
#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "commands/json.hpp"
#include "workflows/target.hpp"

namespace ckpt::commands {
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

bool is_page_or_empty(const Location& location) {
  if (!is_file(location)) return false;
  const SourcePtr file = file_at(location);
  const std::string_view expected = kPageHtml.substr(0, kPageHtml.find("<html"));
  return file->size() == 0 || (file->size() >= expected.size() && file->read(0, expected.size()) == expected);
}

}  // namespace

void PageRequest::validate() const {
  if (!file) return;
  // This keeps every input safe, whatever its name.
  if (exists(*file) && !file->name().empty() && !is_page_or_empty(*file))
    fail(ErrorKind::bad_request, file->name(),
         "it exists and is not an HTML report; name a new file for the report");
  require_file_target(*file, overwrite);
}

std::string PageRequest::write(Json data, std::span<const Note> notes, std::span<const Input> inputs,
                               const Context& context) const {
  std::set<std::string_view> seen;
  for (const Note& note : notes) {
    if (seen.insert(note.text).second)
      data["facts"].push_back(
          Json::array({note.level == Note::Level::warning ? "warning" : "note", note.text}));
  }
  make_printable(data);
  std::string page = page_text(data);
  if (!file) return page;
  context.before_writing();
  validate();
  FileOutput output(*file, rules_for(*file, inputs, /*sync=*/false), version_of(*file));
  output.sink().reserve(page.size());
  output.sink().write(0, bytes_of(page));
  output.commit();
  return page;
}

Json entry_json(const std::string& path, const Tensor& tensor) {
  return {{"path", path},
          {"text", fmt::format("{} {}", dtype_name(tensor.dtype()), shape_text(tensor.shape()))},
          {"bytes", tensor.has_data() ? tensor.byte_size() : 0}};
}

Json histogram_json(Interval interval, const std::vector<Histogram>& series) {
  return {{"low", interval.low}, {"high", interval.high}, {"counts", series}};
}

}  // namespace ckpt::commands
