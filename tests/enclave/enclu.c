/*
 * enclu IMAGE.sgxs: runs an enclave of the Fortanix ABI in ordinary memory, with no protection.
 *
 * Outside an enclave the `enclu` of each exit faults. The handler serves the enclave's call and
 * enters it again, as EENTER would.
 */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <err.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PAGE = 4096, CHUNK = 256, PAGE_TYPE_TCS = 1, EEXIT = 4 };
enum { READ = 1, WRITE = 3, FLUSH = 4, EXIT = 10, ALLOC = 14, FREE = 15 };

static uint8_t *base;
static struct {
    uint64_t state, flags, ossa, ssa_counts, oentry, aep, ofsbase, ogsbase;
} *tcs;

/* SGXS is the stream that MRENCLAVE hashes: records of 64 bytes, and 256 more after an EEXTEND. */
static void load(FILE *image)
{
    struct {
        char tag[8];
        uint64_t offset, flags, rest[5];
    } record;
    uint64_t size = 0;
    uint8_t *permissions = NULL;
    while (fread(&record, sizeof record, 1, image)) {
        if (!strncmp(record.tag, "ECREATE", 8)) {
            memcpy(&size, (char *)&record + 12, sizeof size);
            base = mmap(NULL, 2 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            if (base == MAP_FAILED || !(permissions = calloc(size / PAGE, 1)))
                err(2, "no memory");
            base += -(uintptr_t)base & (size - 1);
        } else if (record.offset >= size) {
            errx(2, "a record outside the enclave");
        } else if (!strncmp(record.tag, "EADD", 8)) {
            permissions[record.offset / PAGE] = record.flags & 7; /* R, W and X, as in PROT_* */
            if ((record.flags >> 8 & 0xff) == PAGE_TYPE_TCS) {
                tcs = (void *)(base + record.offset);
                permissions[record.offset / PAGE] = PROT_READ;
            }
        } else if (strncmp(record.tag, "EEXTEND", 8) ||
                   !fread(base + record.offset, CHUNK, 1, image)) {
            errx(2, "an unknown or truncated record");
        }
    }
    if (!tcs)
        errx(2, "the image has no thread");
    for (uint64_t page = 0; page < size / PAGE; page++)
        if (mprotect(base + page * PAGE, PAGE, permissions[page]))
            err(2, "mprotect");
    free(permissions);
}

static void on_fault(int signal, siginfo_t *info, void *context)
{
    (void)info;
    greg_t *r = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (memcmp((void *)r[REG_RIP], "\x0f\x01\xd7", 3) || r[REG_RAX] != EEXIT)
        errx(2, "signal %d at offset %#llx", signal, r[REG_RIP] - (greg_t)base);
    greg_t a = r[REG_RSI], b = r[REG_RDX], c = r[REG_R8], result = 0;
    switch (r[REG_RDI]) {
    case READ:
        result = read(a, (void *)b, c);
        break;
    case WRITE:
        result = write(a, (void *)b, c);
        break;
    case ALLOC:
        result = (greg_t)aligned_alloc(b, (a + b - 1) / b * b);
        break;
    case FREE:
        free((void *)a);
        break;
    case FLUSH:
        break;
    case EXIT:
        _exit(a != 0);
    default:
        errx(2, "call %lld is not served", r[REG_RDI]);
    }
    if (result < 0)
        err(2, "call %lld", r[REG_RDI]);
    r[REG_RSI] = 0; /* success */
    r[REG_RDX] = result;
    r[REG_RBX] = (greg_t)tcs;
    r[REG_RIP] = (greg_t)(base + tcs->oentry);
}

int main(int argc, char **argv)
{
    FILE *image = argc == 2 ? fopen(argv[1], "rb") : NULL;
    if (!image)
        errx(2, "usage: enclu IMAGE.sgxs");
    load(image);
    fclose(image);
    /* SIGILL on a CPU without SGX, and SIGSEGV on one with it. */
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    if (sigaction(SIGILL, &action, NULL) || sigaction(SIGSEGV, &action, NULL) ||
        syscall(SYS_arch_prctl, ARCH_SET_GS, base + tcs->ogsbase))
        err(2, "cannot prepare the thread");
    __asm__ volatile("xor %%r8d, %%r8d; xor %%r9d, %%r9d; xor %%r10d, %%r10d; jmp *%%rax"
                     :
                     : "a"(base + tcs->oentry), "b"(tcs), "D"(0L), "S"(0L), "d"(0L)
                     : "r8", "r9", "r10", "memory");
    __builtin_unreachable();
}
