/*
 * A small shell that needs no fork, and so runs in every profile. Signed and granted as
 * /bin/sh, it also makes system() and popen() work.
 *
 *     occlum-cc -O2 shell.c -o sh.elf && occlum-verify sh.elf --sign release.key -o bin/sh
 *     occlum-load --trust release.pub --dir bin:/bin:ro bin/sh -c 'echo hello | upper > /dev/null'
 *
 * It knows  a | b   a ; b   a && b   a || b   < > >> 2> 2>&1   '...' "..." \c   $NAME $?   #
 * and the commands cd, echo, exit and export. With no -c it reads a script, or standard input.
 */
#define _GNU_SOURCE
#include <ctype.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_WORDS = 256, MAX_STAGES = 64 };

static const char *at; /* the rest of the text */
static int status;

static _Noreturn void syntax_error(const char *problem)
{
    fprintf(stderr, "sh: %s\n", problem);
    exit(2);
}

static bool take(const char *token)
{
    at += strspn(at, " \t");
    if (*at == '#')
        at += strcspn(at, "\n");
    bool found = !strncmp(at, token, strlen(token));
    at += found ? strlen(token) : 0;
    return found;
}

static void expand(FILE *word)
{
    size_t length = 0;
    while (isalnum((unsigned char)at[length]) || at[length] == '_')
        length++;
    char *name = strndup(at, length);
    const char *value = length ? getenv(name) : "$";
    if (*at == '?')
        fprintf(word, "%d", status), length = 1;
    else if (value)
        fputs(value, word);
    at += length;
    free(name);
}

/* Returns NULL at an operator or the end. */
static char *read_word(void)
{
    static const char operators[] = " \t\n|&;<>";
    char *text, quote = 0;
    size_t size;
    take("");
    if (strchr(operators, *at))
        return NULL;
    FILE *word = open_memstream(&text, &size);
    while (quote || !strchr(operators, *at)) {
        char c = *at++;
        if (!c)
            syntax_error("a quote is not closed");
        else if (quote ? c == quote : c == '\'' || c == '"')
            quote = quote ? 0 : c;
        else if (c == '$' && quote != '\'')
            expand(word);
        else if (c == '\\' && quote != '\'' && *at && (!quote || strchr("$\"\\", *at)))
            fputc(*at++, word);
        else
            fputc(c, word);
    }
    fclose(word);
    return text;
}

static bool redirect(int *fd, int flags, bool run)
{
    char *path = read_word();
    if (!path)
        syntax_error("a file name must follow < or >");
    if (*fd > 2)
        close(*fd);
    *fd = run ? open(path, flags | O_CLOEXEC, 0666) : -1;
    if (run && *fd < 0)
        fprintf(stderr, "sh: %s: %m\n", path);
    free(path);
    return *fd >= 0;
}

/* Returns the process to wait for, or 0 with *result set. */
static pid_t start(char **words, const int fds[3], int *result)
{
    *result = 0;
    if (!strcmp(words[0], "exit"))
        exit(words[1] ? atoi(words[1]) : status);
    if (!strcmp(words[0], "cd")) {
        if ((*result = chdir(words[1] ? words[1] : "/") < 0))
            fprintf(stderr, "sh: cd: %m\n");
    } else if (!strcmp(words[0], "export")) {
        while (*++words)
            putenv(strdup(*words));
    } else if (!strcmp(words[0], "echo")) {
        for (char **word = words + 1; *word; word++)
            dprintf(fds[1], "%s%s", *word, word[1] ? " " : "");
        dprintf(fds[1], "\n");
    } else {
        pid_t pid;
        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        for (int fd = 2; fd >= 0; fd--)
            posix_spawn_file_actions_adddup2(&actions, fds[fd], fd);
        int error = posix_spawnp(&pid, words[0], &actions, NULL, words, environ);
        posix_spawn_file_actions_destroy(&actions);
        if (!error)
            return pid;
        fprintf(stderr, "sh: %s: %s\n", words[0], strerror(error));
        *result = 127;
    }
    return 0;
}

/* Reads one command, and starts it if `run`. *input is its input, and then the next one's or 0. */
static pid_t command(bool run, int *input, int *result)
{
    char *words[MAX_WORDS + 1];
    int count = 0, fds[3] = {*input, 1, 2}, ends[2] = {0, 1};
    bool joined = false, ready = run;
    for (;;) {
        if (take("2>&1"))
            joined = true;
        else if (take("2>"))
            ready &= redirect(&fds[2], O_WRONLY | O_CREAT | O_TRUNC, run);
        else if (take(">>"))
            ready &= redirect(&fds[1], O_WRONLY | O_CREAT | O_APPEND, run);
        else if (take(">"))
            ready &= redirect(&fds[1], O_WRONLY | O_CREAT | O_TRUNC, run);
        else if (take("<"))
            ready &= redirect(&fds[0], O_RDONLY, run);
        else if (!(words[count] = read_word()))
            break;
        else if (++count == MAX_WORDS)
            syntax_error("too many words");
    }
    if (strncmp(at, "||", 2) && take("|") && pipe2(ends, O_CLOEXEC))
        syntax_error("cannot make a pipe");
    if (!count && (*input || ends[0]))
        syntax_error("a command is missing beside |");

    int output = fds[1] == 1 ? ends[1] : fds[1];
    if (run && !ready)
        *result = 1;
    pid_t pid = ready && count
                    ? start(words, (int[]){fds[0], output, joined ? output : fds[2]}, result)
                    : 0;
    for (int i = 0; i < 4; i++)
        if ((i < 3 ? fds[i] : ends[1]) > 2)
            close(i < 3 ? fds[i] : ends[1]);
    while (count)
        free(words[--count]);
    *input = ends[0];
    return pid;
}

static void pipeline(bool run)
{
    pid_t pids[MAX_STAGES];
    int count = 0, input = 0, result = status;
    do {
        if (count == MAX_STAGES)
            syntax_error("too long a pipeline");
        pids[count++] = command(run, &input, &result);
    } while (input);
    for (int i = 0, how; i < count; i++)
        if (pids[i] && waitpid(pids[i], &how, 0) > 0 && i == count - 1)
            result = WIFEXITED(how) ? WEXITSTATUS(how) : 128 + WTERMSIG(how);
    status = result;
}

static void interpret(const char *text)
{
    at = text;
    for (bool run = true; pipeline(run), *at;) {
        if (take("&&"))
            run = status == 0;
        else if (take("||"))
            run = status != 0;
        else if (!(run = take(";") || take("\n")))
            syntax_error("there are no background jobs");
    }
}

int main(int argc, char **argv)
{
    if (argc > 2 && !strcmp(argv[1], "-c")) {
        interpret(argv[2]);
        return status;
    }
    FILE *script = argc > 1 ? fopen(argv[1], "re") : stdin;
    if (!script) {
        fprintf(stderr, "sh: %s: %m\n", argv[1]);
        return 127;
    }
    bool prompt = isatty(fileno(script));
    char *line = NULL;
    for (size_t size = 0; fputs(prompt ? "$ " : "", stderr), getline(&line, &size, script) > 0;)
        interpret(line);
    free(line);
    return status;
}
