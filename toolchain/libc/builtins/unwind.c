/* C compiled with -fexceptions names these. Nothing in the sandbox throws, so neither runs. */
__attribute__((__weak__)) void _Unwind_Resume(void *exception) { __builtin_trap(); }

__attribute__((__weak__)) int __gcc_personality_v0(void) { __builtin_trap(); }
