/* occlum-fs: makes, reads and mounts encrypted images. This file reads the command line. */
#include "fs-tool/tool.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static const char help[] =
    "usage: occlum-fs COMMAND ARGUMENT... [OPTION]...\n"
    "\n"
    "Make, read and mount the encrypted images that occlum-load --image gives to programs.\n"
    "\n"
    "  keygen KEY [--encrypt]     write a new key; --encrypt locks it with a passphrase\n"
    "  pack DIR IMAGE             make an image of a directory\n"
    "  create IMAGE               make an empty one\n"
    "  unpack IMAGE DIR           copy all of it into a new directory\n"
    "  list IMAGE                 show every file\n"
    "  check IMAGE                read every block, and report any damage\n"
    "  mount IMAGE DIR            serve it through FUSE, until Ctrl-C or an unmount\n"
    "  rekey IMAGE --new-key KEY  change its key\n"
    "  resize IMAGE --limit SIZE  change what it may grow to\n"
    "  anchor IMAGE               accept it as it is now, and give it --anchor, or else no anchor\n"
    "\n"
    "  --key KEY                  PATH, env:NAME, cmd:COMMAND or passphrase: (all but keygen need it)\n"
    "  --anchor ANCHOR            what shows a rollback: PATH or cmd:COMMAND\n"
    "  --limit SIZE               for pack and create: what it may grow to (default 64G)\n"
    "  --owner UID:GID            for pack and create: the owner of every file\n"
    "  --read-only                for mount\n"
    "  --cache SIZE               memory for the cache (default 64M)\n"
    "  --progress, --quiet        show progress from the start, or never\n"
    "  --version, --help\n"
    "\n"
    "A SIZE is in bytes, or ends in K, M, G or T. A passphrase comes from\n" PASSPHRASE
    ", from the file that " PASSPHRASE_FILE " names, or from a prompt.\n"
    "That of --new-key comes from " NEW_PASSPHRASE " or its _FILE, if one is set.\n"
    "Nothing is overwritten. The exit status is 1 for a failure, and 2 for wrong usage.\n"
    "\n"
    "Example:\n"
    "  occlum-fs keygen data.key && occlum-fs pack data data.img --key data.key\n";

static const struct option options[] = {
    {"key", required_argument, NULL, 'k'},   {"new-key", required_argument, NULL, 'n'},
    {"anchor", required_argument, NULL, 'a'}, {"limit", required_argument, NULL, 'l'},
    {"owner", required_argument, NULL, 'o'}, {"cache", required_argument, NULL, 'c'},
    {"encrypt", no_argument, NULL, 'e'},     {"read-only", no_argument, NULL, 'r'},
    {"progress", no_argument, NULL, 'p'},    {"quiet", no_argument, NULL, 'q'},
    {"version", no_argument, NULL, 'V'},     {"help", no_argument, NULL, 'h'},
    {0},
};

#define COMMON "kacpq"

static const struct command {
    const char *name, *words;
    const char *needs, *takes; /* the options' letters */
    void (*run)(void);
} commands[] = {
    {"keygen", "KEY", "", "eq", run_keygen},
    {"pack", "DIR IMAGE", "k", COMMON "lo", run_pack},
    {"create", "IMAGE", "k", COMMON "lo", run_create},
    {"unpack", "IMAGE DIR", "k", COMMON, run_unpack},
    {"list", "IMAGE", "k", COMMON, run_list},
    {"check", "IMAGE", "k", COMMON, run_check},
    {"mount", "IMAGE DIR", "k", COMMON "r", run_mount},
    {"rekey", "IMAGE", "kn", COMMON "n", run_rekey},
    {"resize", "IMAGE", "kl", COMMON "l", run_resize},
    {"anchor", "IMAGE", "k", COMMON, run_anchor},
    {0},
};

struct arguments given;

#define USAGE_ERROR(...) (say(__VA_ARGS__), fputs("Try 'occlum-fs --help'.\n", stderr), exit(EXIT_USAGE))

static uint64_t parse_size(const char *text)
{
    static const char units[] = "KkMmGgTt";
    char *end;
    uint64_t value = strtoull(text, &end, 10);
    const char *unit = *end ? strchr(units, *end) : NULL;
    int shift = unit ? 10 * (1 + (int)(unit - units) / 2) : 0;
    if (*text < '0' || *text > '9' || end[unit != NULL] || value > EFS_MAX_LIMIT >> shift ||
        value << shift < EFS_MIN_LIMIT)
        USAGE_ERROR("a size must be from 1M to 16T, like 64M or 2G, not %s", text);
    return value << shift;
}

static const char *parse_id(unsigned *id, const char *text, char follower)
{
    char *end;
    unsigned long value = strtoul(text, &end, 10);
    if (*text < '0' || *text > '9' || *end != follower || value >= UINT32_MAX)
        USAGE_ERROR("--owner needs two numbers, like 1000:1000, not %s", optarg);
    *id = (unsigned)value;
    return end + 1;
}

static void take(int letter)
{
    switch (letter) {
    case 'k': given.key = optarg; break;
    case 'n': given.new_key = optarg; break;
    case 'a': given.anchor = strcmp(optarg, "none") ? optarg : NULL; break;
    case 'l': given.limit = parse_size(optarg); break;
    case 'c': given.cache = parse_size(optarg); break;
    case 'e': given.encrypt = true; break;
    case 'r': given.read_only = true; break;
    case 'p': given.progress = true; break;
    case 'q': given.quiet = true; break;
    case 'o':
        parse_id(&given.group, parse_id(&given.user, optarg, ':'), 0);
        given.has_owner = true;
        break;
    default:
        fputs(letter == 'V' ? "occlum-fs " OCCLUM_VERSION "\n" : help, stdout);
        exit(0);
    }
}

static void check_options(const struct command *command, const bool seen[128])
{
    for (const struct option *option = options; option->name; option++) {
        if (seen[option->val] && !strchr(command->takes, option->val))
            USAGE_ERROR("%s takes no --%s", command->name, option->name);
        if (!seen[option->val] && strchr(command->needs, option->val))
            USAGE_ERROR("%s needs --%s", command->name, option->name);
    }
}

static const struct command *parse(int argc, char **argv)
{
    bool seen[128] = {false};
    const char *words[3];
    int count = 0;
    for (int letter, at = 1; (letter = getopt_long(argc, argv, "-:h", options, NULL)) != -1; at = optind) {
        if (letter == ':' || letter == '?')
            USAGE_ERROR("%s %.*s", letter == ':' ? "a value is missing after" : "unknown option",
                        (int)strcspn(argv[at], "="), argv[at]);
        if (letter == 1)
            words[count++ % 3] = optarg;
        else
            take(letter);
        seen[letter] = true;
    }
    while (optind < argc)
        words[count++ % 3] = argv[optind++];
    if (!count || count > 3)
        USAGE_ERROR(count ? "too many arguments" : "name a command, like pack or unpack");
    const struct command *command = commands;
    while (command->name && strcmp(command->name, words[0]))
        command++;
    if (!command->name)
        USAGE_ERROR("unknown command %s", words[0]);
    if (count != (strchr(command->words, ' ') ? 3 : 2) || !*words[1] || !*words[count - 1])
        USAGE_ERROR("usage: occlum-fs %s %s [OPTION]...", command->name, command->words);
    check_options(command, seen);
    memcpy(given.words, words + 1, (size_t)(count - 1) * sizeof *words);
    return command;
}

static void prepare_process(void)
{
    /* Otherwise a message could be written into the image. */
    for (int fd = 0; fd < 3; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            exit(EXIT_FAILED);

    struct rlimit files; /* a walk holds one for each level */
    if (!getrlimit(RLIMIT_NOFILE, &files))
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    signal(SIGXFSZ, SIG_IGN);
    setlocale(LC_CTYPE, "C.UTF-8");
    forbid_core_files();
    given.user = geteuid();
    given.group = getegid();
}

int main(int argc, char **argv)
{
    prepare_process();
    parse(argc, argv)->run();
    if (fflush(stdout) || ferror(stdout))
        die("standard output: %s", strerror(errno));
    return 0;
}
