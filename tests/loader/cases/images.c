/* For images/test_loader.py, with an image at /data. */
#include "cases.h"

enum { MIB = 1 << 20 };

static void await_the_host(void) { ready(), read(0, &(char){0}, 1); }

static int append(const char *text)
{
    int fd = open("/data/log", O_WRONLY | O_CREAT | O_APPEND, 0644);
    CHECK(fd >= 0 && write(fd, text, strlen(text)) == strlen(text));
    return fd;
}

static char *mapped_text(const char *text)
{
    int fd = open("/data/mapped", O_RDWR | O_CREAT, 0644);
    CHECK(!ftruncate(fd, strlen(text)));
    return memcpy(mmap(0, PAGE, RW, MAP_SHARED, fd, 0), text, strlen(text));
}

ROLE(image_append) { append(argument); }

/* The host kills the loader, or lets it end. */
ROLE(image_store_and_wait)
{
    char *start = mapped_text("stored");
    if (!strcmp(argument, "msync"))
        CHECK(!msync(start, PAGE, MS_SYNC));
    else if (!strcmp(argument, "fsync"))
        CHECK(!fsync(open("/data/mapped", O_RDONLY)));
    else if (!strcmp(argument, "sync"))
        sync();
    else if (!strcmp(argument, "O_SYNC"))
        CHECK(write(open("/data/mapped", O_WRONLY | O_SYNC), "stored", 6) == 6);
    else if (!strcmp(argument, "time"))
        CHECK(!munmap(start, PAGE));
    await_the_host();
}

ROLE(image_store_and_pause) { mapped_text("stored"), ready(), pause(); }
ROLE(image_leave_a_child) { start_and_hear("image_store_and_pause", ""); }

/* Every byte that it gets must be right. */
ROLE(image_meet_damage)
{
    char bytes[16 * PAGE];
    int fd = open("/data/large", O_RDONLY);
    long got, size = lseek(fd, 0, SEEK_END);
    await_the_host();
    for (long at = 0; (got = pread(fd, bytes, sizeof bytes, at)) > 0; at += got)
        for (long i = 0; i < got; i++)
            CHECK(bytes[i] == 'x');
    CHECK(got == -1 && errno == EIO);
    FAILS(mmap(0, size, PROT_READ, MAP_PRIVATE, fd, 0), EIO);
}

/* Then it fills holes through a mapping, for which there is no room. */
ROLE(image_fill)
{
    char bytes[16 * PAGE];
    int holes = open("/data/holes", O_RDWR | O_CREAT, 0644), fd = open("/data/large", O_WRONLY | O_CREAT, 0644);
    CHECK(!fsync(append("kept")) && !ftruncate(holes, 8 * MIB));
    while (write(fd, memset(bytes, 'x', sizeof bytes), sizeof bytes) > 0) {}
    CHECK(errno == ENOSPC && !fsync(fd));
    if (!*argument)
        return;
    char *start = memset(mmap(0, 8 * MIB, RW, MAP_SHARED, holes, 0), 'y', 8 * MIB);
    FAILS(msync(start, 8 * MIB, MS_SYNC), ENOSPC);
    CHECK(!munmap(start, 8 * MIB));
    FAILS(fsync(holes), ENOSPC);
}

/* One page of each mapping keeps all that was decrypted for it. */
ROLE(image_pin_memory)
{
    enum { STEP = 4 * MIB, MOST = 100 };
    char *kept[MOST];
    int fd = open("/data/sparse", O_RDWR | O_CREAT, 0644), counts[2];
    CHECK(!ftruncate(fd, (long)MOST * STEP));
    for (int round = 0, count; round < 2; round++) {
        for (count = 0; (kept[count] = mmap(0, STEP, RW, MAP_SHARED, fd, (long)count * STEP)) != MAP_FAILED;)
            CHECK(!munmap(kept[count] + PAGE, STEP - PAGE) && ++count < MOST);
        CHECK(errno == ENOMEM);
        for (counts[round] = count; count--;)
            CHECK(!munmap(kept[count], PAGE));
    }
    CHECK(counts[0] > 2 && counts[0] < 16 && counts[1] == counts[0]);
}

ROLE(image_allocate_for_long)
{
    int fd = open("/data/large", O_WRONLY | O_CREAT, 0644);
    ready();
    fallocate(fd, 0, 0, 40L << 30);
    pause();
}
