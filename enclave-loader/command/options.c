/* The options. A new one is a line in the table, and one in the help. */
#include "options.h"

#include <fcntl.h>
#include <getopt.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char help[] =
    "usage: occlum-load --trust FILE [OPTION]... PROGRAM [ARGUMENT]...\n"
    "\n"
    "Run a program that occlum-verify has signed, confined to its own region. It sees standard\n"
    "input and output, clocks and randomness, and nothing else of the host unless granted.\n"
    "\n"
    "  --trust FILE             a public key, or a trust store from occlum-key (required)\n"
    "  --config FILE            options from a TOML file, with their names as its keys\n"
    "\n"
    "Grants, each of which may be repeated:\n"
    "  --dir HOST[:GUEST][:ro]  a directory or file, seen at GUEST or its own path; :ro is\n"
    "                           read-only\n"
    "  --env NAME[=VALUE]       an environment variable; with no value, the host's\n"
    "  --listen HOST:PORT[/udp] an address to listen on, like localhost:8080 or [::]:53/udp\n"
    "  --connect HOST:PORT[/udp]\n"
    "                           one to reach, like db.example:5432 or 10.0.0.0/8:8000-8099\n"
    "\n"
    "  --patches DIR            let programs with patchable functions take the signed patches in\n"
    "                           DIR as they come and go; see occlum-patch\n"
    "\n"
    "Encrypted files, in images from occlum-fs. An absolute PROGRAM may be in one:\n"
    "  --image IMAGE:GUEST[:ro] an image, seen at GUEST; may be repeated\n"
    "  --image-key KEY          its key: PATH, env:NAME, cmd:COMMAND or passphrase:\n"
    "  --image-anchor ANCHOR    what shows a rollback: PATH or cmd:COMMAND\n"
    "  --image-cache SIZE       memory for each image's cache (default 64M)\n"
    "\n"
    "Limits. A SIZE is in bytes, or ends in K, M or G:\n"
    "  --memory SIZE            data and heap of each process (default 1G)\n"
    "  --total-memory SIZE      data and heap of all processes (default 7/8 of the machine's)\n"
    "  --stack SIZE             stack of each process (default 8M)\n"
    "  --max-processes N        processes and threads in all (default 2048)\n"
    "  --max-threads N          threads in each process (default 256)\n"
    "  --max-descriptors N      open descriptors in each process (default 1024)\n"
    "\n"
    "For a program that occlum-cc --shuffle has linked:\n"
    "  --shuffle INTERVAL       move its functions this often, like 50ms, 1s or 500us\n"
    "  --trace-shuffles         print each move, and how long it paused the program\n"
    "\n"
    "  --explain                say once what was denied, and which option would allow it\n"
    "  --trace                  print every system call, served or not, to standard error\n"
    "  --version, --help\n"
    "\n"
    "The exit status is the program's, or 128 + the signal that ended it; 126 if the file is\n"
    "refused; 125 if the loader itself fails.\n"
    "\n"
    "Example:\n"
    "  occlum-load --trust release.pub --dir data:/data:ro wc.signed /data/words\n";

struct options options = {.log = OCCLUM_LOG_FAULTS};

void refuse(const struct setting *setting, const char *format, ...)
{
    char text[2048] = "";
    bool in_file = setting && setting->file;
    if (in_file)
        snprintf(text, sizeof text / 2, setting->line ? "%s:%lu: " : "%s: ", setting->file,
                 setting->line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + strlen(text), sizeof text / 2, format, arguments);
    va_end(arguments);
    for (char *at = text; *at; at++)
        *at = *at >= ' ' && *at < 0x7f ? *at : '?';
    fprintf(stderr, "occlum-load: %s\n%s", text, in_file ? "" : "Try 'occlum-load --help'.\n");
    exit(EXIT_FAILED);
}

void setting_failed(const struct setting *setting, const occlum_error *error)
{
    if (setting && setting->file)
        refuse(setting, "%s", error->message);
    fprintf(stderr, "occlum-load: %s\n", error->message);
    exit(error->refused ? EXIT_REFUSED : EXIT_FAILED);
}

void *needed(void *allocated)
{
    if (!allocated)
        setting_failed(NULL, &(occlum_error){.message = "out of memory"});
    return allocated;
}

/* ---- What each option does ------------------------------------------------------------------- */

static uint64_t parse_number(const struct setting *setting, bool size)
{
    static const char units[] = "KkMmGg";
    const char *text = setting->text;
    char *end;
    uint64_t value = strtoull(text, &end, 10);
    const char *unit = size && *end ? strchr(units, *end) : NULL;
    int shift = unit ? 10 * (1 + (int)(unit - units) / 2) : 0;
    if (*text < '0' || *text > '9' || end[unit != NULL] || value > (UINT64_C(1) << 48 >> shift) ||
        value << shift < (size ? 65536 : 1))
        refuse(setting, "%s, not %s",
               size ? "a size must be at least 64K, like 512K, 64M or 2G"
                    : "a limit must be a positive number",
               text);
    return value << shift;
}

#define LIMIT(field, size)                                                                         \
    static void take_##field(const struct setting *setting)                                        \
    {                                                                                              \
        options.launch.field = parse_number(setting, size);                                        \
    }
LIMIT(memory, true)
LIMIT(total_memory, true)
LIMIT(stack, true)
LIMIT(processes, false)
LIMIT(threads, false)
LIMIT(descriptors, false)

static void take_image_cache(const struct setting *setting)
{
    options.image_cache = parse_number(setting, true);
}

static void take_shuffle(const struct setting *setting)
{
    static const char *const units[] = {"us", "ms", "s"};
    const uint64_t least = 10000, most = UINT64_C(86400) * 1000000000;
    const char *text = setting->text;
    char *end;
    uint64_t value = strtoull(text, &end, 10), unit = 1000, interval = 0;
    for (size_t i = 0; i < sizeof units / sizeof *units; i++, unit *= 1000)
        if (*text >= '0' && *text <= '9' && !strcmp(end, units[i]) && value <= most / unit)
            interval = value * unit;
    if (interval < least)
        refuse(setting,
               "an interval is a whole number of s, ms or us, like 50ms, from 10us to 86400s, "
               "not %s",
               text);
    options.launch.shuffle_interval = interval;
}

static void take_trust(const struct setting *setting)
{
    if (options.trust && !options.trust->file)
        refuse(setting, "give --trust once; a trust store holds several keys");
    options.trust = setting;
}

/* A later value replaces an earlier one. */
static void take_variable(const struct setting *setting)
{
    static const char **variables;
    static size_t count;
    const char *text = setting->text;
    size_t length = strcspn(text, "="), i = 0;
    if (!length)
        refuse(setting, "--env needs NAME or NAME=VALUE, not \"%s\"", text);
    if (!text[length]) {
        if (!(text = getenv(text)))
            return;
        text -= length + 1; /* the host's whole NAME=VALUE */
    }
    while (i < count && strncmp(variables[i], text, length + 1))
        i++;
    count += i == count;
    options.launch.envp = variables = needed(realloc(variables, (count + 1) * sizeof *variables));
    variables[i] = text;
    variables[count] = NULL;
}

static void set_log(unsigned what, bool on)
{
    options.log = on ? options.log | what : options.log & ~what;
}

static void take_trace(const struct setting *setting)
{
    set_log(OCCLUM_LOG_CALLS, setting->text);
}

static void take_trace_shuffles(const struct setting *setting)
{
    set_log(OCCLUM_LOG_SHUFFLES, setting->text);
}

static void take_explain(const struct setting *setting)
{
    set_log(OCCLUM_LOG_DENIALS, setting->text);
}

static int grant_path(occlum_runtime *runtime, const struct setting *setting, occlum_error *error)
{
    char *text = setting->text, *guest = strrchr(text, ':');
    unsigned flags = guest && !strcmp(guest, ":ro") ? OCCLUM_READ_ONLY : 0;
    if (flags) {
        *guest = 0;
        guest = strrchr(text, ':');
    }
    if (guest)
        *guest++ = 0;
    struct stat status;
    char *host = setting_path(setting, text);
    int result = !stat(host, &status) && !S_ISDIR(status.st_mode)
                     ? occlum_grant_file(runtime, host, guest, flags, error)
                     : occlum_grant_directory(runtime, host, guest, flags, error);
    free(host);
    return result;
}

/*
 * The rest is libc's work, and needs no file of reports. That one is granted by its descriptor, so
 * that no link can take its place.
 */
static int grant_patches(occlum_runtime *runtime, const struct setting *setting,
                         occlum_error *error)
{
    char *folder = setting_path(setting, setting->text), path[PATH_MAX + 16];
    int result =
        occlum_grant_directory(runtime, folder, "/.occlum/patches", OCCLUM_READ_ONLY, error);
    snprintf(path, sizeof path, "%s/.status", folder);
    free(folder);
    if (result)
        return result;
    int fd = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY, 0644);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    if (fd < 0 || occlum_grant_file(runtime, path, "/.occlum/patch-status", 0, error))
        fprintf(stderr, "occlum-load: warning: --patches: the folder's .status cannot be written, "
                        "so occlum-patch will get no answer\n");
    if (fd >= 0)
        close(fd);
    return 0;
}

static int grant_listen(occlum_runtime *runtime, const struct setting *setting, occlum_error *error)
{
    return occlum_grant_listen(runtime, setting->text, error);
}

static int grant_connect(occlum_runtime *runtime, const struct setting *setting,
                         occlum_error *error)
{
    return occlum_grant_connect(runtime, setting->text, error);
}

static const struct known_option known[] = {
    {"trust", SINGLE, take_trust, NULL},
    {"dir", REPEATED, NULL, grant_path},
    {"image", REPEATED, NULL, NULL}, /* images.c reads these three */
    {"image-key", REPEATED, NULL, NULL},
    {"image-anchor", REPEATED, NULL, NULL},
    {"image-cache", SINGLE, take_image_cache, NULL},
    {"env", REPEATED, take_variable, NULL},
    {"listen", REPEATED, NULL, grant_listen},
    {"connect", REPEATED, NULL, grant_connect},
    {"patches", SINGLE, NULL, grant_patches},
    {"memory", SINGLE, take_memory, NULL},
    {"total-memory", SINGLE, take_total_memory, NULL},
    {"stack", SINGLE, take_stack, NULL},
    {"max-processes", SINGLE, take_processes, NULL},
    {"max-threads", SINGLE, take_threads, NULL},
    {"max-descriptors", SINGLE, take_descriptors, NULL},
    {"shuffle", SINGLE, take_shuffle, NULL},
    {"trace-shuffles", FLAG, take_trace_shuffles, NULL},
    {"explain", FLAG, take_explain, NULL},
    {"trace", FLAG, take_trace, NULL},
};
enum { KNOWN = sizeof known / sizeof *known };

const struct known_option *option_named(const char *name)
{
    for (int i = 0; i < KNOWN; i++)
        if (!strcmp(known[i].name, name))
            return &known[i];
    return NULL;
}

/* ---- The command line ------------------------------------------------------------------------ */

enum { FIRST_KNOWN = 256 }; /* what getopt_long returns for known[0] */

static void list_for_getopt(struct option *list)
{
    /* Abbreviations that a later option would have made ambiguous. */
    static const char *const kept[][2] = {
        {"c", "connect"}, {"co", "connect"}, {"con", "connect"}, {"e", "env"}, {"en", "env"},
        {"s", "stack"},   {"tra", "trace"},  {"trac", "trace"}};
    for (int i = 0; i < KNOWN; i++)
        *list++ = (struct option){known[i].name, known[i].kind != FLAG, NULL, FIRST_KNOWN + i};
    for (size_t i = 0; i < sizeof kept / sizeof *kept; i++)
        *list++ = (struct option){kept[i][0], option_named(kept[i][1])->kind != FLAG, NULL,
                                  FIRST_KNOWN + (int)(option_named(kept[i][1]) - known)};
    *list++ = (struct option){"config", required_argument, NULL, 'C'};
    *list++ = (struct option){"version", no_argument, NULL, 'V'};
    *list = (struct option){"help", no_argument, NULL, 'h'};
}

/* The command line's settings come after the files', and so win. */
static void gather(int argc, char **argv)
{
    struct option list[2 * KNOWN] = {{0}};
    struct setting *given = NULL, **given_end = &given, **files_end = &options.settings;
    list_for_getopt(list);
    for (int found, at = 1; (found = getopt_long(argc, argv, "+:h", list, NULL)) != -1;
         at = optind) {
        if (found >= FIRST_KNOWN) {
            struct setting *setting = *given_end = needed(calloc(1, sizeof *setting));
            setting->option = &known[found - FIRST_KNOWN];
            setting->text = optarg ? optarg : argv[at];
            given_end = &setting->next;
        } else if (found == 'C') {
            files_end = config_read(optarg, files_end);
        } else if (found == 'V' || found == 'h') {
            fputs(found == 'V' ? "occlum-load " OCCLUM_VERSION "\n" : help, stdout);
            exit(0);
        } else {
            refuse(NULL, found == ':' ? "a value is missing after %s" : "unknown option %s",
                   argv[at]);
        }
    }
    *files_end = given;
}

void options_read(int argc, char **argv)
{
    gather(argc, argv);
    for (const struct setting *setting = options.settings; setting; setting = setting->next)
        if (setting->option->take)
            setting->option->take(setting);
    if (optind >= argc)
        refuse(NULL, "name a signed program to run");
    if (!options.trust)
        refuse(NULL, "--trust FILE is required: only what a trusted key has signed is run");
    options.launch.path = argv[optind];
    options.launch.argv = (const char *const *)argv + optind;
}

void options_grant(occlum_runtime *runtime)
{
    occlum_error error;
    for (const struct setting *setting = options.settings; setting; setting = setting->next)
        if (setting->option->grant && setting->option->grant(runtime, setting, &error))
            setting_failed(setting, &error);
}
