/* System V shared memory. */
#include "ipc/segment.h"
#include "syscalls/calls.h"

enum { SHM_ALLOW = 1000 }; /* occlum.h's OCCLUM_SHM_ALLOW */

static struct segment_user user_of(const struct call *call)
{
    struct process *process = call->process;
    return (struct segment_user){process->segments, &process->view.caller, process->pid};
}

long sys_shmget(struct call *call)
{
    return segment_find(user_of(call), (int)call->a[0], call->a[1], (int)call->a[2],
                        call->process->quota);
}

long sys_shmat(struct call *call)
{
    struct domain *domain = call->thread->domain;
    const int flags = (int)call->a[2];
    const uint64_t pointer = flags & SHM_RND ? call->a[1] & -PAGE : call->a[1];
    struct file *file;
    if (pointer % PAGE || (!pointer && (flags & SHM_REMAP)))
        return -EINVAL;
    int error = flags & SHM_EXEC
                    ? -EACCES
                    : segment_attach(user_of(call), (int)call->a[0], !(flags & SHM_RDONLY), &file);
    if (error)
        return error;
    const struct backing backing = {
        .file = file_backing(file, true),
        .shared = true,
        .owner = file,
        .kind = KIND_UNCHARGED | (flags & SHM_RDONLY ? KIND_NEVER_WRITTEN : 0),
    };
    const enum position position = !call->a[1]         ? AT_HINT
                                   : flags & SHM_REMAP ? AT_EXACTLY
                                                       : AT_EXACTLY_IF_FREE;
    int64_t start = space_map(&domain->space, to_host(domain, pointer), segment_size(file),
                              position, flags & SHM_RDONLY ? PROT_READ : READ_WRITE, backing);
    file_put(file);
    return start == -EEXIST ? -EINVAL : start < 0 ? start : (long)to_guest(domain, (uint64_t)start);
}

/* Unmaps what is left of the segment that would start there. */
long sys_shmdt(struct call *call)
{
    struct space *space = &call->thread->domain->space;
    const struct extents *extents = &space->extents;
    const uint64_t start = to_host(call->thread->domain, call->a[0]);
    int result = -EINVAL;
    for (uint64_t at = start, end; extents_cover(extents, at, PAGE); at = end) {
        const struct extent *extent = &extents->list[extent_at(extents, at)];
        const struct source *source = extent->source;
        end = extent_end(extents, (size_t)(extent - extents->list));
        if (!source || !source->file || !segment_size(source->file) || start + source->shift)
            continue;
        segment_note_detach(source->file, call->process->pid);
        if ((result = space_unmap(space, at, end - at)))
            break;
    }
    return result;
}

long sys_shmctl(struct call *call)
{
    const int id = (int)call->a[0], command = (int)call->a[1];
    struct shmid_ds status;
    uint8_t added[KEY_ID];
    if (command == SHM_ALLOW)
        return GET(added, call->a[2]) ? -EFAULT : segment_allow(user_of(call), id, added);
    if (command == IPC_SET && GET(status, call->a[2]))
        return -EFAULT;
    int error = segment_control(user_of(call), id, command, &status);
    return error || command != IPC_STAT ? error : PUT(call->a[2], status);
}
