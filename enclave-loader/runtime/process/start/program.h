/* From a path to a program that is ready to enter, for exec and for spawn. */
#ifndef PROCESS_PROGRAM_H
#define PROCESS_PROGRAM_H

#include "domain/startup.h"
#include "process/process.h"

struct program {
    struct origin file;
    const char *name; /* as the caller gave it, for messages */
    const char *path; /* of that file in the sandbox, or "" */
    const struct strings *strings;
    struct file *nameless; /* that file, if the path does not lead to it; or NULL */
};

/* A program that has been looked up. It must not move. */
struct lookup {
    struct program program;
    struct file *opened;
    char path[PATH_MAX];
};

/*
 * Opens it as execveat does, in this process's view, and follows #! lines, which add to the
 * arguments. On success the caller puts `opened`.
 */
int program_find(struct lookup *found, struct process *process, int from, const char *path,
                 int flags, struct strings *strings);

/* The same for the binary that a descriptor names. Of `program` it sets only the file. */
int program_find_module(struct lookup *found, struct process *process, int fd);

/* A domain with the program in it, charged to the process. */
struct loaded {
    struct context context;
    struct domain *domain;
    char *exe;
    struct file *exe_file;
};

/* On success the caller owns the last three. A failure may set *why. */
int program_load(struct loaded *loaded, struct process *process, const struct program *program,
                 const _Atomic bool *given_up, const char **why);

/* Makes the program the process's, and returns what the caller is to free in their place. */
void program_swap(struct process *process, struct loaded *loaded, const char *name);
void program_forget(char *exe, struct file *exe_file);

/* Readies a thread of that process to enter it. */
void program_enter(struct thread *thread, const struct loaded *loaded);

#endif
