/* Mapped files. Each case works in the folder that its argument names. */
#include "cases.h"

#include <sys/stat.h>

enum { SIZE = 40 * PAGE + 100, BOTH = PROT_READ | PROT_WRITE };

static int new_file(const char *folder, off_t size)
{
    CHECK(!chdir(folder));
    int fd = open("file", O_RDWR | O_CREAT | O_TRUNC, 0600);
    CHECK(fd >= 0 && !ftruncate(fd, size));
    return fd;
}

static volatile char *mapped(size_t size, int protection, int flags, int fd, off_t offset)
{
    void *start = mmap(NULL, size, protection, flags, fd, offset);
    CHECK(start != MAP_FAILED && occlum_store_of(start));
    return start;
}

/* Another process sees only what has been written back. */
static int seen_by(const int ends[2], off_t offset)
{
    unsigned char byte;
    CHECK(write(ends[0], &offset, sizeof offset) == sizeof offset && read(ends[1], &byte, 1) == 1);
    return byte;
}

static void start_watcher(int fd, int ends[2])
{
    int asks[2], answers[2];
    CHECK(!pipe(asks) && !pipe(answers));
    ends[0] = asks[1], ends[1] = answers[0];
    if (fork())
        return;
    close(asks[1]);
    char byte;
    for (off_t offset; read(asks[0], &offset, sizeof offset) > 0;)
        CHECK(pread(fd, &byte, 1, offset) == 1 && write(answers[1], &byte, 1) == 1);
    _exit(0);
}

CASE(shared_file)
{
    int fd = new_file(arguments[0], SIZE), watcher[2];
    start_watcher(fd, watcher);
    volatile char *bytes = mapped(SIZE, BOTH, MAP_SHARED, fd, 0);
    for (int i = 0; i < SIZE; i++)
        bytes[i] = (char)(i % 251);
    CHECK(seen_by(watcher, 5) == 5 && seen_by(watcher, SIZE - 1) == 0);
    CHECK(!msync((void *)bytes, SIZE, MS_SYNC) && seen_by(watcher, SIZE - 1) == (SIZE - 1) % 251);
    char byte;
    bytes[7] = 'a';
    CHECK(pread(fd, &byte, 1, 7) == 1 && byte == 'a');
    bytes[8] = 'b';
    CHECK(pwrite(fd, "c", 1, 9) == 1 && lseek(fd, 10, SEEK_SET) == 10 && write(fd, "d", 1) == 1);
    CHECK(!memcmp((void *)(bytes + 7), "abcd", 4));
    bytes[SIZE + 1] = 1;
    CHECK(!fsync(fd) && lseek(fd, 0, SEEK_END) == SIZE && seen_by(watcher, 8) == 'b');
    CHECK(!ftruncate(fd, SIZE - 50) && !ftruncate(fd, SIZE + PAGE) && !bytes[SIZE - 50] &&
          !bytes[SIZE + 1]);
    CHECK(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, PAGE) == MAP_FAILED && errno == EBUSY);
    bytes[PAGE] = 'e';
    CHECK(!munmap((void *)(bytes + PAGE), PAGE) && seen_by(watcher, PAGE) == 'e');
    CHECK(*mapped(PAGE, PROT_READ, MAP_SHARED, fd, PAGE) == 'e');
    volatile char *moved =
        mremap((void *)(bytes + 2 * PAGE), SIZE - 2 * PAGE, SIZE, MREMAP_MAYMOVE);
    CHECK(moved != MAP_FAILED && moved[0] == (char)(2 * PAGE % 251));
    close(fd);
    bytes[0] = 'Z'; /* for exit to write back */
}

CASE(private_file)
{
    int fd = new_file(arguments[0], SIZE);
    CHECK(pwrite(fd, "kept", 4, PAGE) == 4);
    int reading = open("file", O_RDONLY);
    CHECK(mmap(NULL, SIZE, BOTH, MAP_SHARED, reading, 0) == MAP_FAILED && errno == EACCES);
    volatile char *bytes = mapped(SIZE, BOTH, MAP_PRIVATE, reading, 0);
    for (int i = 0; i < SIZE; i += PAGE)
        bytes[i] = (char)(1 + i / PAGE);
    pid_t child = fork();
    for (int i = 0; i < SIZE; i += PAGE)
        CHECK(bytes[i]++ == 1 + i / PAGE);
    if (!child)
        _exit(0);
    char text[5] = "";
    CHECK(!ending_of(child) && !msync((void *)bytes, SIZE, MS_SYNC) && bytes[PAGE] == 3);
    CHECK(pread(fd, text, 4, PAGE) == 4 && !strcmp(text, "kept"));
    CHECK(!madvise((void *)bytes, SIZE, MADV_DONTNEED) && bytes[PAGE] == 'k');
}

CASE(large_file)
{
    const off_t size = (off_t)40 << 30;
    int fd = new_file(arguments[0], size);
    volatile char *bytes = occlum_store_mmap((size_t)size, BOTH, MAP_SHARED, fd, 0);
    CHECK(bytes != MAP_FAILED);
    for (off_t at = 0; at < size; at += 1 << 30)
        bytes[at] = (char)(1 + (at >> 30));
    for (off_t at = 0; at < size; at += 1 << 30)
        CHECK(bytes[at] == 1 + (at >> 30));
    CHECK(!munmap((void *)bytes, (size_t)size));
    char byte;
    for (off_t at = 0; at < size; at += 1 << 30)
        CHECK(pread(fd, &byte, 1, at) == 1 && byte == 1 + (at >> 30));
}

CASE(misused_file)
{
    int fd = new_file(arguments[0], PAGE);
    volatile char *bytes = mapped(2 * PAGE, BOTH, MAP_SHARED, fd, 0);
    bytes[0] = 1;
    if (!strcmp(arguments[1], "protected"))
        CHECK(!mprotect((void *)bytes, PAGE, PROT_READ) && bytes[0] == 1);
    if (!strcmp(arguments[1], "unmapped"))
        CHECK(!munmap((void *)bytes, PAGE));
    pid_t child = strcmp(arguments[1], "forked") ? 0 : fork();
    if (child)
        CHECK(ending_of(child) == -SIGSEGV);
    bytes[strcmp(arguments[1], "past") ? 0 : PAGE] = 2;
}

CASE(shared_memory)
{
    int fd = memfd_create("shared", 0);
    CHECK(!ftruncate(fd, PAGE));
    char *bytes = mmap(NULL, PAGE, BOTH, MAP_SHARED, fd, 0);
    CHECK(bytes != MAP_FAILED && !occlum_store_of(bytes));
}
