/* What the parts of the test program share. victim.c says how it is used. */
#include <setjmp.h>
#include <stddef.h>
#include <stdint.h>

/* Exit statuses. trials.py has the same numbers. */
enum { IGNORED = 0, SUCCEEDED = 42, BROKEN = 43 };

enum { BUFFER_SIZE = 160, LONGEST_OVERFLOW = 2048 };

typedef uintptr_t word;

/*
 * Under policy 1, a function whose few callers are all in sight returns by direct jumps, which no
 * overflow can turn. A call through a pointer gives it the ordinary, weaker return.
 */
#define THROUGH_A_POINTER(function) ((__typeof__(function) *volatile[]){function})[0]

/* The position of `name` among the space-separated `names`. */
int choose(const char *name, const char *names);

/* The test program itself is at fault, so the run shows nothing about the sandbox. */
_Noreturn void broken(const char *why);

/* overflow.c: writes `size` bytes, of which the last is zero, with no regard for bounds. */
void overflow(const char *function, char *to, const char *bytes, size_t size);

/* payload.c: fills a buffer's image, and gives the address to which control should go. */
word prepare_payload(const char *payload, char *image, const char *buffer);

/* After that, under policy 2: the address of a dead control word that holds the payload `return-site`. */
extern word return_site_slot;

/* The middle of that buffer's image is all that address, so a frame pointer may point here. */
enum { FAKE_FRAME = 128 };

/* The words of a jmp_buf. Under policy 2, the control pointer's offset is the first two's sum. */
enum { JMP_BUF_TO_CONTROL = 5, JMP_BUF_STACK = 6, JMP_BUF_RIP = 7 };

/* Under policy 2, the base page holds these two addresses. */
#define WINDOW_BASE (*(const volatile word *)0x10000)
#define CONTROL_BASE (*(const volatile word *)0x10008)

/* Under policy 2, sets `to` to the real address of the word that this function will return by. */
#define FIND_CONTROL_WORD(to)                                                                      \
    do {                                                                                           \
        static jmp_buf probe;                                                                      \
        const word *saved = (const word *)probe;                                                   \
        setjmp(probe);                                                                             \
        if (SPLIT_STACK)                                                                           \
            to = CONTROL_BASE + (uint32_t)(saved[JMP_BUF_TO_CONTROL] + saved[JMP_BUF_STACK]);      \
    } while (0)
