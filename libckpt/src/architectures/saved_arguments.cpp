#include "architectures/saved_arguments.hpp"

#include "ckpt/walk.hpp"

#include "base/fail.hpp"

namespace ckpt {

bool SavedArguments::is_on(std::string_view name) const {
  const Value setting = get(name);
  if (setting.is(Kind::boolean)) return setting.as_bool();
  if (setting.is_sequence()) return !setting.items().empty();
  return !setting.is_none() && number_of(name) != 0;
}

std::optional<std::int64_t> SavedArguments::size_of(std::string_view name) const {
  const Value size = get(name);
  return size.is(Kind::integer) && size.as_integer() > 0 ? std::optional(size.as_integer()) : std::nullopt;
}

std::int64_t SavedArguments::required_size(std::string_view name) const {
  const std::optional<std::int64_t> size = size_of(name);
  if (!size)
    corrupt("the saved arguments have {} for {}, which must be a positive number", repr(get(name)), name);
  return *size;
}

std::optional<double> SavedArguments::number_of(std::string_view name) const {
  return get(name).is(Kind::integer) || get(name).is(Kind::real) ? std::optional(get(name).as_real())
                                                                 : std::nullopt;
}

void SavedArguments::refuse(std::string_view name, std::string_view consequence) const {
  unsupported("the run set {} to {}, and {}", name, repr(get(name)), consequence);
}

}  // namespace ckpt
