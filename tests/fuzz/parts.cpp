// Inputs of several parts, and how they are mutated.
#include <algorithm>
#include <array>
#include <random>

#include "targets.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

namespace ckpt::fuzz {
namespace {

using namespace std::string_view_literals;
using Random = std::minstd_rand;

constexpr std::string_view kBeforeName = "\n==> ";
constexpr std::string_view kAfterName = " <==\n";

// Changing single bytes hardly ever makes a number larger than its field, or gives a value another type.
constexpr std::array kOddTexts = {"0"sv,
                                  "1"sv,
                                  "2"sv,
                                  "3"sv,
                                  "-1"sv,
                                  "1000000"sv,
                                  "2147483648"sv,
                                  "4611686018427387904"sv,
                                  "9223372036854775807"sv,
                                  "-9223372036854775808"sv,
                                  "18446744073709551615"sv,
                                  "1e300"sv,
                                  "0.5"sv,
                                  "null"sv,
                                  "true"sv,
                                  "[]"sv,
                                  "[0]"sv,
                                  "{}"sv,
                                  R"("")"sv};
/// 0 to 3, -1, 2**31 - 1, 2**62, 2**63 - 1, -2**63, None, True, [], [0], {}, () and "".
constexpr std::array kOddPickles = {"K\0"sv,
                                    "K\1"sv,
                                    "K\2"sv,
                                    "K\3"sv,
                                    "J\xff\xff\xff\xff"sv,
                                    "J\xff\xff\xff\x7f"sv,
                                    "\x8a\x08\0\0\0\0\0\0\0\x40"sv,
                                    "\x8a\x08\xff\xff\xff\xff\xff\xff\xff\x7f"sv,
                                    "\x8a\x08\0\0\0\0\0\0\0\x80"sv,
                                    "N"sv,
                                    "\x88"sv,
                                    "]"sv,
                                    "]K\0a"sv,
                                    "}"sv,
                                    ")"sv,
                                    "X\0\0\0\0"sv};

/// A shape and its strides: (), (0,), (1,), (2**31 - 1, 0), and (2**31 - 1, 2, 2) with one element.
constexpr std::array kOddLayouts = {"))"sv, "(K\0t(K\1t"sv, "(K\1t(K\1t"sv,
                                    "(J\xff\xff\xff\x7fK\0t(K\1K\1t"sv,
                                    "(J\xff\xff\xff\x7fK\2K\2t(K\0K\0K\0t"sv};

/// Where one of the letters is, each place with the same chance.
std::size_t any_place_of(std::string_view letters, std::string_view bytes, Random& random) {
  std::vector<std::size_t> places;
  for (std::size_t at = 0; (at = bytes.find_first_of(letters, at)) != std::string::npos; ++at)
    places.push_back(at);
  return places.empty() ? bytes.size() : places[random() % places.size()];
}

void put_odd_text(std::string& text, Random& random) {
  constexpr std::string_view kDigits = "0123456789";
  const std::size_t at = any_place_of(kDigits, text, random);
  text.replace(at, text.find_first_not_of(kDigits, at) - at, kOddTexts.at(random() % kOddTexts.size()));
}

/// The opcode `0` pops what the pickle had there. A tensor's layout comes before its `requires_grad`.
void put_odd_pickle(std::string& pickle, Random& random) {
  const std::string odd(kOddPickles.at(random() % kOddPickles.size()));
  const std::size_t at = any_place_of(random() % 4 == 0 ? "\x89" : "KNq", pickle, random);
  if (at + 2 > pickle.size()) return;
  switch (pickle[at]) {
    case 'K': pickle.replace(at, 2, odd); break;        // a small integer
    case 'N': pickle.replace(at, 1, odd); break;        // None
    case 'q': pickle.insert(at + 2, '0' + odd); break;  // any object
    default: pickle.insert(at, "00" + std::string(kOddLayouts.at(random() % kOddLayouts.size())));
  }
}

void change(std::string& bytes, Random& random) {
  constexpr std::size_t kMostGrowth = 64;
  if (random() % 2 == 0) {
    bytes.starts_with('\x80') ? put_odd_pickle(bytes, random) : put_odd_text(bytes, random);
    return;
  }
  std::vector<std::uint8_t> room(bytes.begin(), bytes.end());
  room.resize(bytes.size() + kMostGrowth);
  room.resize(LLVMFuzzerMutate(room.data(), bytes.size(), room.size()));
  bytes.assign(room.begin(), room.end());
}

/// Readers compare the ranks' files, so a change to only one of them seldom gets far.
void repeat_change(std::string_view before, std::string_view after, Records& parts) {
  constexpr std::ptrdiff_t kContext = 8;
  const std::ptrdiff_t same = std::ranges::mismatch(before, after).in1 - before.begin();
  const auto start = static_cast<std::size_t>(std::max(same, kContext) - kContext);
  before.remove_prefix(start);
  after.remove_prefix(start);
  while (std::min(before.size(), after.size()) > kContext && before.back() == after.back()) {
    before.remove_suffix(1);
    after.remove_suffix(1);
  }
  for (auto& [name, bytes] : parts) {
    const std::size_t at = std::min(bytes.find(before, start), bytes.rfind(before, start));
    if (at != std::string::npos) bytes.replace(at, before.size(), after);
  }
}

void mutate(Records& parts, Random& random) {
  const auto any_part = [&] { return parts.begin() + static_cast<std::ptrdiff_t>(random() % parts.size()); };
  auto part = any_part();
  // Most parts hold a tensor's elements, which no parser looks at.
  for (int tries = 0; tries < 50 && part->first.find("!data/") != std::string::npos; ++tries)
    part = any_part();
  switch (random() % 20) {
    case 0: parts.erase(part); return;
    case 1: part->second = any_part()->second; return;
    case 2: {
      // The records of an archive stay together.
      const std::string file = part->first.substr(0, part->first.find('!'));
      std::string renamed = file;
      change(renamed, random);
      for (auto& [name, bytes] : parts) {
        if (name.starts_with(file)) name.replace(0, file.size(), renamed);
      }
      return;
    }
    default: break;
  }
  std::string changed = part->second;
  change(changed, random);
  if (random() % 2 == 0) repeat_change(std::string(part->second), changed, parts);
  part->second = std::move(changed);
}

}  // namespace

Records parts_of(std::string_view input) {
  Records parts;
  while (input.starts_with(kBeforeName)) {
    input.remove_prefix(kBeforeName.size());
    const std::string_view name = input.substr(0, input.find(kAfterName));
    input.remove_prefix(std::min(name.size() + kAfterName.size(), input.size()));
    input.remove_prefix(parts.emplace_back(name, input.substr(0, input.find(kBeforeName))).second.size());
  }
  return parts;
}

std::string input_of(const Records& parts) {
  std::string input;
  for (const auto& [name, bytes] : parts)
    input.append(kBeforeName).append(name).append(kAfterName).append(bytes);
  return input;
}

}  // namespace ckpt::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t room,
                                               unsigned seed) {
  ckpt::fuzz::Records parts = ckpt::fuzz::parts_of(std::string(data, data + size));
  if (parts.empty()) return LLVMFuzzerMutate(data, size, room);
  ckpt::fuzz::Random random(seed);
  ckpt::fuzz::mutate(parts, random);
  const std::string input = ckpt::fuzz::input_of(parts);
  if (input.size() > room) return size;
  std::ranges::copy(input, data);
  return input.size();
}
