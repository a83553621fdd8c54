/* For encrypted.py: `probe DEED COUNT` works in /data, and ends by syncing what it wrote. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { STEP = 128 << 10, BLOCK = 4096, PER_DIRECTORY = 100 };

#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

static char bytes[STEP];

static uint64_t next_random(void)
{
    static uint64_t state = 1;
    return (state = state * 6364136223846793005 + 1442695040888963407) >> 24;
}

/* `count` is in MiB. */
static void in_order(long count, int writes)
{
    int file = open("/data/large", writes ? O_WRONLY | O_CREAT : O_RDONLY, 0644);
    for (long i = 0; i < count * ((1 << 20) / STEP); i++)
        CHECK((writes ? write(file, bytes, STEP) : read(file, bytes, STEP)) == STEP);
    CHECK(!writes || !fsync(file));
}

static void at_random(long count, int writes)
{
    int file = open("/data/large", writes ? O_RDWR : O_RDONLY);
    off_t blocks = lseek(file, 0, SEEK_END) / BLOCK;
    for (long i = 0; i < count; i++) {
        off_t at = (off_t)(next_random() % (uint64_t)blocks) * BLOCK;
        CHECK((writes ? pwrite(file, bytes, BLOCK, at) : pread(file, bytes, BLOCK, at)) == BLOCK);
    }
    CHECK(!writes || !fsync(file));
}

/* Of 512 bytes to 8 KiB. */
static void small_files(long count, const char *deed)
{
    for (long i = 0; i < count; i++) {
        char path[64];
        long size = 512 + i * 7919 % 7680;
        int length = sprintf(path, "/data/%ld", i / PER_DIRECTORY), makes = !strcmp(deed, "create");
        CHECK(!makes || i % PER_DIRECTORY || !mkdir(path, 0755));
        sprintf(path + length, "/file-%ld", i);
        if (!strcmp(deed, "remove")) {
            CHECK(!unlink(path));
            continue;
        }
        int file = open(path, makes ? O_WRONLY | O_CREAT : O_RDONLY, 0644);
        CHECK((makes ? write(file, bytes, (size_t)size) : read(file, bytes, STEP)) == size);
        CHECK(!close(file));
    }
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    const char *deed = argv[1];
    long count = atol(argv[2]);
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (char)next_random();
    if (!strcmp(deed, "write") || !strcmp(deed, "read"))
        in_order(count, deed[0] == 'w');
    else if (!strcmp(deed, "random-write") || !strcmp(deed, "random-read"))
        at_random(count, deed[7] == 'w');
    else
        small_files(count, deed);
}
