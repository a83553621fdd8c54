/* Mappings of a file beside its reads and writes. An image has to work for what Linux gets free. */
#include "cases.h"

enum { PAGES = 24, MOST = PAGES * PAGE, MAPS = 5, PUNCH_HOLE = 3 };

static int sized_file(const char *path, long size)
{
    int fd = open(path, O_RDWR | O_CREAT, 0600);
    CHECK(fd >= 0 && !ftruncate(fd, size));
    return fd;
}

static char *shared(int fd, long offset, long size, int protection)
{
    char *start = mmap(0, size, protection, MAP_SHARED, fd, offset);
    CHECK(start != MAP_FAILED);
    return start;
}

static char byte_at(int fd, long offset)
{
    char byte;
    CHECK(pread(fd, &byte, 1, offset) == 1);
    return byte;
}

CASE(a_mapping_that_grows_or_becomes_writable_stays_coherent)
{
    int fd = sized_file("/work/file", 8 * PAGE), reader = open("/work/file", O_RDONLY);
    CHECK(pwrite(fd, "x", 1, 6 * PAGE) == 1);
    char *start = shared(fd, PAGE, PAGE, PROT_READ), *seen = shared(reader, 0, 2 * PAGE, PROT_READ);
    FAILS(mprotect(seen, PAGE, RW), EACCES);
    FAILS(mmap(0, PAGE, RW, MAP_SHARED, reader, 0), EACCES);
    FAILS(mmap(0, PAGE, PROT_READ, MAP_SHARED, open("/work/file", O_WRONLY), 0), EACCES);
    CHECK(!mprotect(start, PAGE, RW));
    start[0] = 'a';
    CHECK(seen[PAGE] == 'a' && byte_at(reader, PAGE) == 'a');
    CHECK((start = mremap(start, PAGE, 7 * PAGE, MREMAP_MAYMOVE)) != MAP_FAILED && start[5 * PAGE] == 'x');
    start[6 * PAGE] = 'b';
    CHECK(!munmap(start, 7 * PAGE) && !munmap(seen, 2 * PAGE));
    CHECK(byte_at(fd, PAGE) == 'a' && byte_at(fd, 7 * PAGE) == 'b');
}

CASE(a_private_mapping_keeps_its_stores_to_itself)
{
    int fd = sized_file("/work/file", 2 * PAGE);
    char *own = mmap(0, 2 * PAGE, RW, MAP_PRIVATE, fd, 0), *common = shared(fd, 0, 2 * PAGE, RW);
    own[0] = 'p', common[1] = 's';
    CHECK(pwrite(fd, "w", 1, PAGE) == 1 && own[PAGE] == 'w' && !own[1] && !common[0]);
    CHECK(!munmap(common, 2 * PAGE) && !madvise(own, PAGE, MADV_DONTNEED) && !own[0] && own[1] == 's');
    own[0] = 'p';
    CHECK(!msync(own, PAGE, MS_SYNC) && !munmap(own, 2 * PAGE) && !byte_at(fd, 0));
}

CASE(a_mapping_is_the_buffer_of_its_own_file_and_outlives_its_name)
{
    int fd = sized_file("/work/file", 3 * PAGE);
    char *start = shared(fd, 0, 3 * PAGE, RW);
    strcpy(start, "text");
    CHECK(pwrite(fd, start, 5, PAGE) == 5 && pread(fd, start + 2 * PAGE, 5, PAGE) == 5);
    CHECK(!unlink("/work/file") && !close(fd) && !msync(start, 3 * PAGE, MS_SYNC));
    CHECK(!strcmp(start + PAGE, "text") && !strcmp(start + 2 * PAGE, "text"));
}

ROLE(store_in_a_mapping) { strcpy(shared(sized_file(argument, PAGE), 0, PAGE, RW), "stored"); }

ROLE(store_in_a_mapping_and_die)
{
    role_store_in_a_mapping(argument);
    raise(SIGKILL);
}

CASE(what_a_process_stores_is_there_after_its_end)
{
    CHECK(!run("store_in_a_mapping", "/work/a") && run("store_in_a_mapping_and_die", "/work/b") == -SIGKILL);
    CHECK(byte_at(open("/work/a", O_RDONLY), 5) == 'd' && byte_at(open("/work/b", O_RDONLY), 5) == 'd');
}

FORK_CASE(a_fork_shares_the_mapping_of_a_file)
{
    int fd = sized_file("/work/file", PAGE);
    char *start = shared(fd, 0, PAGE, RW);
    IN_CHILD(start[0] = 'c'; CHECK(!munmap(start, PAGE)));
    start[1] = 'p';
    CHECK(start[0] == 'c' && !munmap(start, PAGE) && byte_at(fd, 0) == 'c' && byte_at(fd, 1) == 'p');
}

/* ---- Random steps, against a copy in memory ---------------------------------------------------- */

static uint64_t state;
static char *model, *bytes;
static long size;
static struct mapping {
    char *start;
    long offset, size;
    int writes;
} maps[MAPS];

static long below(long limit)
{
    state = state * 6364136223846793005 + 1442695040888963407;
    return (state >> 33) % limit;
}

static long least(long a, long b) { return a < b ? a : b; }

static void replace_mapping(int fd, struct mapping *mapping)
{
    CHECK(!mapping->size || !munmap(mapping->start, mapping->size));
    mapping->offset = below(PAGES) * PAGE;
    mapping->size = below(2) ? 0 : least(MOST - mapping->offset, (1 + below(8)) * PAGE);
    mapping->writes = below(3);
    if (mapping->size)
        mapping->start = shared(fd, mapping->offset, mapping->size, mapping->writes ? RW : PROT_READ);
}

static void random_step(int fd)
{
    struct mapping *mapping = &maps[below(MAPS)];
    long at = below(MOST), count = least(MOST - at, 1 + below(below(2) ? 50 : 5 * PAGE));
    long usable = least(mapping->size, size - mapping->offset), filler = 1 + below(255);
    switch (below(12)) {
    case 0:
    case 1: return replace_mapping(fd, mapping);
    case 2:
    case 3:
        CHECK(pwrite(fd, memset(model + at, filler, count), count, at) == count);
        size = at + count > size ? at + count : size;
        return;
    case 4:
    case 5:
    case 6:
        if (usable <= 0 || !mapping->writes)
            return;
        at %= usable, count = least(count, usable - at);
        memcpy(mapping->start + at, memset(model + mapping->offset + at, filler, count), count);
        return;
    case 7:
        at = below(3) ? size : at;
        CHECK(!ftruncate(fd, size = at));
        memset(model + at, 0, MOST - at);
        return;
    case 8:
        CHECK(!fallocate(fd, PUNCH_HOLE, at, count));
        memset(model + at, 0, count);
        return;
    case 9: CHECK(!mapping->size || !msync(mapping->start, mapping->size, MS_ASYNC)); return;
    case 10: CHECK(usable <= 0 || !memcmp(mapping->start, model + mapping->offset, usable)); return;
    default:
        CHECK(pread(fd, bytes, MOST, at) == (at < size ? size - at : 0));
        CHECK(at >= size || !memcmp(bytes, model + at, size - at));
    }
}

CASE(random_stores_and_writes_agree)
{
    int fd = sized_file("/work/file", 0);
    model = map(MOST), bytes = map(MOST);
    for (int i = 0; i < 5000; i++)
        random_step(fd);
    for (int i = 0; i < MAPS; i++)
        CHECK(!maps[i].size || !munmap(maps[i].start, maps[i].size));
    CHECK(pread(fd, bytes, MOST, 0) == size && !memcmp(bytes, model, size));
}
