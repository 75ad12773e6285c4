#include "ckpt/version.hpp"

namespace ckpt {

std::string_view version() {
  return CKPT_VERSION;
}

}  // namespace ckpt
