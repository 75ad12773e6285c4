#pragma once

/// Compiles a function, with all that it calls, once per vector width; the loader picks one for the machine.
/// Arm's baseline has vectors already. The sanitizers start too late for such a choice.
#if defined(__x86_64__) && defined(__GNUC__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define CKPT_VECTORISED [[gnu::flatten, gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]
#else
#define CKPT_VECTORISED
#endif
