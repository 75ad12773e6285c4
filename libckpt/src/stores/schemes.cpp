#include "stores/schemes.hpp"

#include <map>
#include <mutex>

#include "base/fail.hpp"
#include "io/locations.hpp"

namespace ckpt {
namespace {

struct Schemes {
  std::mutex mutex;
  std::map<std::string, LocationOfUrl> known;
};

Schemes& schemes() {
  static Schemes instance;
  return instance;
}

/// Refuses when it is used, so that making a Location never throws.
class UnknownStore final : public Store {
 public:
  [[nodiscard]] std::optional<StoreEntry> stat(const std::string& name) const override { refuse(name); }
  [[nodiscard]] SourcePtr file(const std::string& name) const override { refuse(name); }
  [[nodiscard]] DirectoryPtr folder(const std::string& name) const override { refuse(name); }
  [[nodiscard]] std::unique_ptr<Transaction> begin(const std::string& /*folder*/,
                                                   const WriteRules& rules) const override {
    refuse(rules.name);
  }

 private:
  [[noreturn]] static void refuse(const std::string& name) {
    const std::scoped_lock lock(schemes().mutex);
    fail(ErrorKind::unsupported, name, "{}",
         schemes().known.empty() ? "this program was built without remote stores, so it cannot use URLs"
                                 : "only s3://, hf://, https:// and http:// are supported; many other stores "
                                   "also speak S3, at the address in AWS_ENDPOINT_URL");
  }
};

}  // namespace

void register_scheme(const std::string& scheme, LocationOfUrl locate) {
  const std::scoped_lock lock(schemes().mutex);
  schemes().known.insert_or_assign(scheme, std::move(locate));
}

Location Location::named(std::string name) {
  const std::string scheme = scheme_of(name);
  if (scheme.empty()) return {local_store(), std::move(name)};
  name.replace(0, scheme.size(), scheme);
  std::unique_lock lock(schemes().mutex);
  const auto found = schemes().known.find(scheme);
  if (found == schemes().known.end())
    return {std::make_shared<UnknownStore>(), name.substr(0, name.find('?'))};
  const LocationOfUrl locate = found->second;
  lock.unlock();
  return locate(name);
}

}  // namespace ckpt
