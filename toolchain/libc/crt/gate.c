/* The rewriter turns each `syscall` into a guarded call through this. */
#include <features.h>
#include <stddef.h>

hidden size_t __occlum_gate;
