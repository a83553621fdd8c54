/* load_module and unload_module. docs/loader.md defines them. */
#include "domain/live/loaded.h"
#include "process/start/program.h"
#include "syscalls/calls.h"

#include <stdio.h>
#include <string.h>

struct answer {
    uint64_t bias, start, end, header_count;
    occlum_program_header headers[OCCLUM_MAX_HEADERS];
    char why[256];
};
_Static_assert(sizeof(struct answer) == 3872, "programs rely on it");

/* Whoever starts a program sets its search path, and so could give its own code that key's rights. */
static const char other_key[] =
    "its key is not the program's, and a program of another key led to this one";

static int load(const struct call *call, struct answer *answer, const char **why)
{
    struct process *process = call->process;
    struct domain *domain = call->thread->domain;
    struct lookup found;
    struct image *image;
    struct placement placed = {0};
    if (domain->window.mpx)
        return *why = "modules need the gs profile, and this program is built for mpx", -ENOTSUP;
    int error = program_find_module(&found, process, (int)call->a[0]);
    if (error)
        return error;
    error = admit(&process->runtime->admission, found.program.file, &process->exiting, &image, why);
    file_put(found.opened);
    if (error)
        return error;
    if (process->after_other_key && memcmp(image->checked.approval.key_id, process->key_id, KEY_ID))
        error = -EACCES, *why = other_key;
    else
        error = loaded_add(domain, image, found.path, &process->exiting, &placed, why);
    if (!error) {
        answer->bias = to_guest(domain, placed.bias);
        answer->start = to_guest(domain, placed.start);
        answer->end = to_guest(domain, placed.end);
        answer->header_count = image->checked.header_count;
        memcpy(answer->headers, image->checked.headers,
               answer->header_count * sizeof *answer->headers);
    }
    image_put(image);
    return error;
}

static const char *describe(int error, const char *why)
{
    if (why == image_mpx_unenforced)
        return loaded_other_profile;
    if (why)
        return why;
    if (error == -ENOEXEC)
        return occlum_status_message(OCCLUM_ERR_NOT_ELF);
    return error == -ENOMEM ? "it does not fit within the limits on memory and mappings"
                            : strerror(-error);
}

long sys_load_module(struct call *call)
{
    struct domain *domain = call->thread->domain;
    struct answer answer = {0};
    const char *why = NULL;
    if (PUT(call->a[1], answer))
        return -EFAULT;
    const int error = load(call, &answer, &why);
    if (error)
        snprintf(answer.why, sizeof answer.why, "%s", describe(error, why));
    if (!PUT(call->a[1], answer))
        return error;
    if (!error) /* another thread has taken the buffer away */
        loaded_remove(domain, to_host(domain, answer.start), &call->process->exiting);
    return -EFAULT;
}

long sys_unload_module(struct call *call)
{
    struct domain *domain = call->thread->domain;
    if (domain->window.mpx)
        return -ENOTSUP;
    return loaded_remove(domain, to_host(domain, call->a[0]), &call->process->exiting);
}
