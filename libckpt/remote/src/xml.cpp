#include "xml.hpp"

#include <algorithm>
#include <memory>

#include <expat.h>

#include "base/text.hpp"

namespace ckpt::remote {
namespace {

struct Parse {
  XML_Parser parser;
  /// The open elements, below one that will hold the root.
  std::vector<Element> open{1};
};

void on_start(void* state, const char* name, const char** /*attributes*/) {
  constexpr std::size_t kDeepest = 32;
  Parse& parse = *static_cast<Parse*>(state);
  parse.open.push_back({.name = name});
  if (parse.open.size() > kDeepest) XML_StopParser(parse.parser, XML_FALSE);
}

void on_end(void* state, const char* /*name*/) {
  std::vector<Element>& open = static_cast<Parse*>(state)->open;
  open[open.size() - 2].children.push_back(std::move(open.back()));
  open.pop_back();
}

void on_text(void* state, const char* text, int size) {
  static_cast<Parse*>(state)->open.back().text.append(text, static_cast<std::size_t>(size));
}

}  // namespace

std::string Element::text_of(std::string_view child) const {
  const auto found = std::ranges::find(children, child, &Element::name);
  return found == children.end() ? "" : found->text;
}

Element parse_xml(std::string_view text) {
  text = trimmed(text);  // a slow completion sends spaces first
  const std::unique_ptr<XML_ParserStruct, void (*)(XML_Parser)> parser(XML_ParserCreate(nullptr),
                                                                       XML_ParserFree);
  Parse parse{parser.get()};
  XML_SetUserData(parser.get(), &parse);
  XML_SetElementHandler(parser.get(), on_start, on_end);
  XML_SetCharacterDataHandler(parser.get(), on_text);
  if (XML_Parse(parser.get(), text.data(), static_cast<int>(text.size()), XML_TRUE) != XML_STATUS_OK)
    return {};
  return std::move(parse.open.front().children.front());
}

std::string escaped_for_xml(std::string_view text) {
  std::string escaped;
  for (const char letter : text)
    letter == '&' ? escaped += "&amp;" : letter == '<' ? escaped += "&lt;" : escaped += letter;
  return escaped;
}

}  // namespace ckpt::remote
