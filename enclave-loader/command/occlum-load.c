/* occlum-load: runs one signed program, and whatever it spawns, in this process. */
#include "foreground.h"
#include "occlum_runtime.h"

#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXIT_FAILED = 125, EXIT_REFUSED = 126 };

static const char help[] =
    "usage: occlum-load --trust FILE [OPTION]... PROGRAM [ARGUMENT]...\n"
    "\n"
    "Run a program that occlum-verify has signed, confined to its own region. It sees standard\n"
    "input and output, clocks and randomness, and nothing else of the host unless granted.\n"
    "\n"
    "  --trust FILE             a public key, or a trust store from occlum-key (required)\n"
    "\n"
    "Grants, each of which may be repeated:\n"
    "  --dir HOST[:GUEST][:ro]  a directory, seen at GUEST or its own path; :ro for read-only\n"
    "  --env NAME=VALUE         an environment variable\n"
    "  --listen ADDR:PORT       a TCP address to listen on, like 127.0.0.1:8080 or [::1]:8080\n"
    "  --connect ADDR:PORT      a TCP address to connect to\n"
    "\n"
    "Limits. A SIZE is in bytes, or ends in K, M or G:\n"
    "  --memory SIZE            data and heap of each process (default 1G)\n"
    "  --total-memory SIZE      data and heap of all processes (default 7/8 of the machine's)\n"
    "  --stack SIZE             stack of each process (default 8M)\n"
    "  --max-processes N        processes and threads in all (default 2048)\n"
    "  --max-threads N          threads in each process (default 256)\n"
    "  --max-descriptors N      open descriptors in each process (default 1024)\n"
    "\n"
    "  --trace                  print every system call, served or not, to standard error\n"
    "  --version, --help\n"
    "\n"
    "The exit status is the program's, or 128 + the signal that ended it; 126 if the file is\n"
    "refused; 125 if the loader itself fails.\n"
    "\n"
    "Example:\n"
    "  occlum-load --trust release.pub --dir data:/data:ro wc.signed /data/words\n";

static const struct option options[] = {
    {"trust", required_argument, NULL, 't'},
    {"dir", required_argument, NULL, 'd'},
    {"env", required_argument, NULL, 'e'},
    {"listen", required_argument, NULL, 'l'},
    {"connect", required_argument, NULL, 'c'},
    {"memory", required_argument, NULL, 'm'},
    {"total-memory", required_argument, NULL, 'M'},
    {"stack", required_argument, NULL, 's'},
    {"max-processes", required_argument, NULL, 'P'},
    {"max-threads", required_argument, NULL, 'T'},
    {"max-descriptors", required_argument, NULL, 'D'},
    {"trace", no_argument, NULL, 'x'},
    {"explain", no_argument, NULL, 'E'},
    {"version", no_argument, NULL, 'V'},
    {"help", no_argument, NULL, 'h'},
    {0},
};

struct grant {
    int option;
    char *text;
};

/* Static, so that all of it is still in use when the process exits. */
static struct {
    const char *trust, **environment;
    struct grant *grants;
    unsigned log;
    occlum_launch launch;
    occlum_runtime *runtime;
} job = {.log = OCCLUM_LOG_FAULTS};

static _Noreturn void usage_error(const char *problem, const char *text)
{
    fprintf(stderr, "occlum-load: %s", problem);
    for (; *text; text++)
        fputc(*text >= ' ' && *text < 0x7f ? *text : '?', stderr);
    fputs("\nTry 'occlum-load --help'.\n", stderr);
    exit(EXIT_FAILED);
}

static _Noreturn void failed(const occlum_error *error)
{
    fprintf(stderr, "occlum-load: %s\n", error->message);
    exit(error->refused ? EXIT_REFUSED : EXIT_FAILED);
}

static uint64_t parse_number(const char *text, bool size)
{
    static const char units[] = "KkMmGg";
    char *end;
    uint64_t value = strtoull(text, &end, 10);
    const char *unit = size && *end ? strchr(units, *end) : NULL;
    int shift = unit ? 10 * (1 + (int)(unit - units) / 2) : 0;
    if (*text < '0' || *text > '9' || end[unit != NULL] || value > (UINT64_C(1) << 48 >> shift) ||
        value << shift < (size ? 65536 : 1))
        usage_error(size ? "a size must be at least 64K, like 512K, 64M or 2G, not "
                         : "a limit must be a positive number, not ",
                    text);
    return value << shift;
}

static void parse_arguments(int argc, char **argv)
{
    size_t grants = 0, variables = 0;
    job.grants = calloc((size_t)argc + 1, sizeof *job.grants);
    job.environment = calloc((size_t)argc + 1, sizeof *job.environment);
    if (!job.grants || !job.environment)
        failed(&(occlum_error){.message = "out of memory"});
    for (int option, at = 1; (option = getopt_long(argc, argv, "+:h", options, NULL)) != -1;
         at = optind) {
        switch (option) {
        case 't':
            if (job.trust)
                usage_error("give --trust once; a trust store holds several keys", "");
            job.trust = optarg;
            break;
        case 'd':
        case 'l':
        case 'c':
            job.grants[grants++] = (struct grant){option, optarg};
            break;
        case 'e':
            if (optarg[0] == '=' || !strchr(optarg, '='))
                usage_error("--env needs NAME=VALUE, not ", optarg);
            size_t i = 0; /* a later value replaces an earlier one */
            while (i < variables && strncmp(job.environment[i], optarg, strcspn(optarg, "=") + 1))
                i++;
            job.environment[i] = optarg;
            variables += i == variables;
            break;
        case 'm':
            job.launch.memory = parse_number(optarg, true);
            break;
        case 'M':
            job.launch.total_memory = parse_number(optarg, true);
            break;
        case 's':
            job.launch.stack = parse_number(optarg, true);
            break;
        case 'P':
            job.launch.processes = parse_number(optarg, false);
            break;
        case 'T':
            job.launch.threads = parse_number(optarg, false);
            break;
        case 'D':
            job.launch.descriptors = parse_number(optarg, false);
            break;
        case 'x':
            job.log |= OCCLUM_LOG_CALLS;
            break;
        case 'E':
            job.log |= OCCLUM_LOG_DENIALS;
            break;
        case 'V':
            puts("occlum-load " OCCLUM_VERSION);
            exit(0);
        case 'h':
            fputs(help, stdout);
            exit(0);
        default:
            usage_error(option == ':' ? "a value is missing after " : "unknown option ", argv[at]);
        }
    }
    if (optind >= argc)
        usage_error("name a signed program to run", "");
    if (!job.trust)
        usage_error("--trust FILE is required: only what a trusted key has signed is run", "");
    job.launch.path = argv[optind];
    job.launch.argv = (const char *const *)argv + optind;
    job.launch.envp = job.environment;
}

static int grant_directory(char *text, occlum_error *error)
{
    char *last = strrchr(text, ':');
    bool read_only = last && !strcmp(last, ":ro");
    if (read_only) {
        *last = 0;
        last = strrchr(text, ':');
    }
    if (last)
        *last++ = 0;
    return occlum_grant_directory(job.runtime, text, last, read_only ? OCCLUM_READ_ONLY : 0, error);
}

/* Readies the host process. */
static void prepare_process(void)
{
    /* Otherwise a file of the loader's own would become the program's standard input or output. */
    for (int fd = 0; fd < 3; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            exit(EXIT_FAILED);

    struct rlimit files;
    if (!getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

int main(int argc, char **argv)
{
    occlum_error error = {0};
    signal(SIGXFSZ, SIG_IGN); /* a message that does not fit must not change the exit status */
    parse_arguments(argc, argv);
    prepare_process();
    if (!(job.runtime = occlum_runtime_new(job.trust, &error)))
        failed(&error);
    occlum_set_log(job.runtime, STDERR_FILENO, "occlum-load: ", job.log);
    for (const struct grant *grant = job.grants; grant->option; grant++)
        if (grant->option == 'd'   ? grant_directory(grant->text, &error)
            : grant->option == 'l' ? occlum_grant_listen(job.runtime, grant->text, &error)
                                   : occlum_grant_connect(job.runtime, grant->text, &error))
            failed(&error);

    int pid, status;
    job.launch.terminal = true;
    foreground_prepare();
    if ((pid = occlum_start(job.runtime, &job.launch, &error)) < 0)
        failed(&error);
    if (foreground_wait(job.runtime, pid, &status))
        return EXIT_FAILED;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
