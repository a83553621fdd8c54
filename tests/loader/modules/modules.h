/* For the cases that load the modules of modules.py, which lie in /bin. */
#include "../cases/cases.h"

#include <elf.h>

enum { SYS_load_module = 1040, SYS_unload_module };

struct loaded {
    uintptr_t bias, start, end, header_count;
    Elf64_Phdr headers[64];
    char why[256];
};

/* The functions of the module `good`, and of `tools`, which spans few addresses. */
enum {
    COUNT = 1,      /* (): how often it was called before */
    SPIN,           /* (flag): sets it, and waits until it is cleared */
    CALL_BACK,      /* (function) */
    CALL_GATE,      /* ({gate, number, five arguments}) */
    GATE_THEN_EXIT, /* the same, and a result of 0 ends the thread */
    VFORK_THEN,     /* (vfork, the child's function) */
    CRASH,          /* (address): reads it */
    LEAVE_WORD,     /* (offset): puts a return site of its own there, in the control area */
    READ_WORD,      /* (offset) */
    RETURN_BY_WORD, /* (offset): comes back only if LEAVE_WORD wrote it */
    CALL_ON_WORD,   /* (function, offset): the call pushes there */
};
#define FUNCTION(start, which) ((start) + 0x100 * (which))
#define CALL(start, which, a, b) ((long (*)(long, long))FUNCTION(start, which))((long)(a), (long)(b))
#define GATE_FROM(start, which, ...) CALL(start, which, ((long[7]){(long)GATE, __VA_ARGS__}), 0)

/* These give the module's start. */
uintptr_t load_from(int fd), load(const char *name);

/* Loads `good`, so that the next module of its size goes to the same place. */
uintptr_t load_fenced(void);

void unload(uintptr_t start);
int open_module(const char *name);
