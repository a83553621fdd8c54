/* How much the host has, and which of its limits has stopped something. */
#include "platform/linux/linux.h"

#include <limits.h>
#include <stdio.h>
#include <sys/resource.h>

enum { DEFAULT_MAX_MAP_COUNT = 65530 };

_Static_assert(PLATFORM_MAX_CPUS * 7 / 8 == 7168, "the text for SHORT_OF_CPUS names it");

static _Thread_local enum shortage noted;

uint64_t host_limit(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) ? UINT64_MAX : limit.rlim_cur;
}

static long max_map_count(void)
{
    long count;
    FILE *file = fopen("/proc/sys/vm/max_map_count", "re");
    if (!file || fscanf(file, "%ld", &count) != 1)
        count = DEFAULT_MAX_MAP_COUNT;
    if (file)
        fclose(file);
    return count;
}

struct capacity platform_capacity(void)
{
    uint64_t files = host_limit(RLIMIT_NOFILE);
    return (struct capacity){.memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                             .files = files < INT_MAX ? (long)files : INT_MAX,
                             .mappings = max_map_count()};
}

void platform_note_shortage(enum shortage shortage)
{
    noted = shortage;
}

int host_failure(int error)
{
    if (error == EMFILE || error == ENFILE)
        noted = SHORT_OF_FILES;
    return -error;
}

int host_mapping_failure(int error)
{
    if (error == ENOMEM)
        noted = SHORT_OF_MEMORY;
    return -error;
}

enum shortage platform_take_shortage(int error)
{
    enum shortage shortage = noted;
    noted = NO_SHORTAGE;
    /* Linux does not say which limit it was, so this names the likeliest of those that are set. */
    if (shortage == SHORT_OF_MEMORY)
        shortage = host_limit(RLIMIT_AS) != UINT64_MAX     ? SHORT_OF_ADDRESS_SPACE
                   : host_limit(RLIMIT_DATA) != UINT64_MAX ? SHORT_OF_DATA
                                                           : SHORT_OF_MEMORY;
    if (error == -EFBIG && host_limit(RLIMIT_FSIZE) != UINT64_MAX)
        return SHORT_OF_FILE_SIZE;
    return shortage;
}

const char *platform_shortage_text(enum shortage shortage)
{
    static const char *const texts[] = {
        [NO_SHORTAGE] = "the host refused",
        [SHORT_OF_ADDRESS_SPACE] = "the host's limit on address space is reached (ulimit -v): the "
                                   "loader reserves 1 GiB, and up to 8 GiB for each process",
        [SHORT_OF_DATA] = "the host's limit on data is reached (ulimit -d)",
        [SHORT_OF_MEMORY] = "the host refused memory (sysctl vm.overcommit_memory and "
                            "vm.max_map_count)",
        [SHORT_OF_PHYSICAL_MEMORY] = "the share of the machine's memory is used up",
        [SHORT_OF_CPUS] = "the share of the 7168 processes and threads that a job can have is "
                          "used up",
        [SHORT_OF_MAPPINGS] = "the share of the host's mappings is used up (sysctl "
                              "vm.max_map_count): each process takes about 20",
        [SHORT_OF_THREADS] = "the host refused a thread or its stack (ulimit -u, -v and -d, or a "
                             "cgroup's pids.max)",
        [SHORT_OF_FILES] = "the share of the host's open files is used up (ulimit -n)",
        [SHORT_OF_FILE_SIZE] = "the host's limit on a file's size is reached (ulimit -f)",
    };
    return texts[shortage];
}
