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
class RefusingStore final : public Store {
 public:
  explicit RefusingStore(const char* reason) : reason_(reason) {}

  [[nodiscard]] std::optional<StoreEntry> stat(const std::string& name) const override { refuse(name); }
  [[nodiscard]] SourcePtr file(const std::string& name) const override { refuse(name); }
  [[nodiscard]] DirectoryPtr folder(const std::string& name) const override { refuse(name); }
  [[nodiscard]] std::unique_ptr<Transaction> begin(const std::string& /*folder*/,
                                                   const WriteRules& rules) const override {
    refuse(rules.name);
  }

 private:
  [[noreturn]] void refuse(const std::string& name) const {
    fail(ErrorKind::unsupported, name, "{}", reason_);
  }

  const char* reason_;
};

}  // namespace

void register_scheme(const std::string& scheme, LocationOfUrl locate) {
  const std::scoped_lock lock(schemes().mutex);
  schemes().known.insert_or_assign(scheme, std::move(locate));
}

Location Location::named(std::string name) {
  // pathlib.Path and some shells leave a URL with one slash.
  for (const std::string_view start : {"http:/", "https:/"}) {
    if (name.starts_with(start) && scheme_of(name).empty()) name.insert(start.size(), "/");
  }
  const std::string scheme = scheme_of(name);
  if (scheme.empty()) return {local_store(), std::move(name)};
  name.replace(0, scheme.size(), scheme);
  // Only a web server takes a password.
  const std::size_t host = scheme.size() + 3;
  if (const std::size_t at = name.rfind('@', name.find('/', host));
      !scheme.starts_with("http") && at != std::string::npos && name.find(':', host) < at)
    return {std::make_shared<RefusingStore>(
                "credentials cannot be a part of this kind of address; set them in the environment"),
            name.erase(host, at + 1 - host).substr(0, name.find('?'))};
  std::unique_lock lock(schemes().mutex);
  const auto found = schemes().known.find(scheme);
  const char* reason = schemes().known.empty()
                           ? "this program was built without remote stores, so it cannot use URLs"
                           : "only s3://, hf://, https:// and http:// are supported; many other stores also "
                             "speak S3, at the address in AWS_ENDPOINT_URL";
  if (found == schemes().known.end())
    return {std::make_shared<RefusingStore>(reason), name.substr(0, name.find('?'))};
  const LocationOfUrl locate = found->second;
  lock.unlock();
  return locate(name);
}

}  // namespace ckpt
