// Everything in libckpt. Start with open() in open.hpp and save() in save.hpp.
#pragma once

// IWYU pragma: begin_exports
#include "ckpt/cast.hpp"
#include "ckpt/checkpoint.hpp"
#include "ckpt/dtype.hpp"
#include "ckpt/error.hpp"
#include "ckpt/io.hpp"
#include "ckpt/open.hpp"
#include "ckpt/optimizer.hpp"
#include "ckpt/prefix.hpp"
#include "ckpt/roles.hpp"
#include "ckpt/save.hpp"
#include "ckpt/select.hpp"
#include "ckpt/storage.hpp"
#include "ckpt/summary.hpp"
#include "ckpt/sums.hpp"
#include "ckpt/tensor.hpp"
#include "ckpt/text.hpp"
#include "ckpt/value.hpp"
#include "ckpt/version.hpp"
#include "ckpt/walk.hpp"
// IWYU pragma: end_exports
