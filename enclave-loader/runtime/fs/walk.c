/*
 * The walk, which is what keeps a program inside its mounts.
 *
 * Every place is reached by going down from the root during the call that uses it, through the
 * points, and within a mount by plain names alone: no file system is asked to follow a link or to
 * go up. A link only changes the text that is left to walk.
 *
 * That holds for a path that starts at an open directory, and for "..", too. Such a directory is
 * never used itself. It says where it is, the walk goes down to there, and must find the same
 * device and inode. So it follows a rename, gets the rights of the place where it is now, and is
 * lost once it has left the mounts. The one exception is a directory that was removed while it was
 * in a mount, in which no name is ever looked up.
 *
 * A link of /proc may lead to an open file. A directory is then found as above, and any other file
 * ends the walk, in fs/reopened.c.
 */
#include "fs/walk.h"

#include "base/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A walk cannot be interrupted, so it must be short. */
enum { MAX_LINKS = 40, MAX_STEPS = 8192, MAX_SEARCHES = 100, REST = 2 * PATH_MAX };

enum { ONLY_DOWN = 16 | ENTER }; /* a link or ".." is an error */

struct name {
    const char *start, *end;
    size_t length;
    enum last kind;
    bool is_last;
};

static bool next_name(const char *text, struct name *name)
{
    name->start = text + strspn(text, "/");
    name->length = strcspn(name->start, "/");
    name->end = name->start + name->length;
    name->is_last = !name->end[strspn(name->end, "/")];
    bool dots = name->length <= 2 && !memcmp(name->start, "..", name->length);
    name->kind = !dots ? LAST_NAME : name->length == 1 ? LAST_DOT : LAST_DOTS;
    return name->length;
}

static bool has(int how, int flags)
{
    return (how & flags) == flags;
}

static void release_node(const struct mount *mount, intptr_t node)
{
    if (mount->ops->release)
        mount->ops->release(mount, node);
}

void place_release(struct place *place)
{
    if (place->owns_node)
        release_node(place->entry.mount, place->entry.directory);
    place->owns_node = false;
}

int place_stat(struct place *place)
{
    if (!place->has_status)
        place->status_error = place->entry.mount->ops->stat(place->entry, &place->status);
    place->has_status = true;
    return place->status_error;
}

int place_writable(const struct place *place)
{
    const struct mount *mount = place->entry.mount;
    if (mount->read_only && mount != &scaffold && mount->standing == GRANTED)
        explain("%s is in a read-only grant: give its --dir no :ro", place->path);
    else if (mount->read_only)
        explain("%s is in no grant: allow it with --dir", place->path[0] ? place->path : "/");
    return mount->read_only ? -EROFS : 0;
}

/* ---- Going down ------------------------------------------------------------------------------ */

/* Adds a name to the place's. Before there is one, the place's name is ".". */
static int add_name(struct place *place, const struct name *name)
{
    size_t used = place->length + strlen(place->path + place->length);
    if (name->length > NAME_MAX || used + name->length + 2 > PATH_MAX)
        return -ENAMETOOLONG;
    place->path[used] = '/';
    memcpy(place->path + used + 1, name->start, name->length);
    place->path[used + 1 + name->length] = 0;
    place->entry.name = place->path + place->length + 1;
    place->has_status = false;
    return 0;
}

static void drop_name(struct place *place)
{
    place->path[place->length] = 0;
    place->entry.name = ".";
    place->has_status = place->slash = false;
}

/* Makes the node the place's directory, which all of place->path now names. */
static void arrive(struct place *place, const struct mount *mount, intptr_t node, bool owned,
                   const struct point *point)
{
    place_release(place);
    place->entry = (struct entry){mount, node, ".", place->entry.caller};
    place->owns_node = owned;
    place->point = point;
    place->length = strlen(place->path);
    place->has_status = place->removed = false;
}

static void arrive_at_point(struct place *place, const struct point *point)
{
    const struct mount *mount = point->mount;
    arrive(place, mount ? mount : &scaffold, mount ? mount->root : (intptr_t)point, false, point);
}

static void go_to_root(struct place *place)
{
    place->path[0] = 0;
    place->last = LAST_ROOT;
    arrive_at_point(place, place->mounts->root);
}

static int go_down(struct place *place, int (*open)(struct entry, intptr_t *),
                   const struct point *point)
{
    intptr_t node;
    int error = open ? open(place->entry, &node) : -ENOTDIR;
    if (!error)
        arrive(place, place->entry.mount, node, true, point);
    return error;
}

/* Whether plain names lead on from a point to a mount. What lies between then does not matter. */
static bool passes_to_mount(const struct point *point, const char *text)
{
    for (struct name name; point && !point->mount; text = name.end) {
        if (!next_name(text, &name))
            return false;
        point = point_child(point, name.start, name.length);
    }
    return point;
}

/* On the way to a mount, a real directory is used if there is one. */
static int cross(struct place *place, const struct point *point, const char *rest)
{
    bool needless = passes_to_mount(point, rest);
    int error = needless ? -ENOENT : go_down(place, place->entry.mount->ops->enter, point);
    if (error == -EMFILE || error == -ENFILE || error == -ENOMEM)
        return error;
    if (error)
        arrive_at_point(place, point);
    return 0;
}

/*
 * Enters in one step all the plain names from *name on, but for a last one that is not to be
 * entered, and leaves *name at the last that it took. Off the points, none of them can be one.
 */
static int leap(struct place *place, struct name *name, int how)
{
    struct name taken = *name;
    int error = 0;
    for (struct name next = *name; !error; next_name(next.end, &next)) {
        if (!next.length || next.kind != LAST_NAME || (next.is_last && !has(how, ENTER)))
            break;
        error = add_name(place, &next);
        taken = next;
    }
    if (error || (error = go_down(place, place->entry.mount->ops->leap, NULL)))
        drop_name(place);
    else
        *name = taken;
    return error;
}

static int go_to_directory(struct place *place, struct file *directory);

/* Takes over the file. `stops` says that the walk may end at one that is no directory. */
static int go_to_file(struct place *place, struct file *file, bool stops)
{
    if (stops && !S_ISDIR(file->mode)) {
        arrive(place, &reopened, (intptr_t)file, true, NULL);
        return 0;
    }
    drop_name(place);
    int error = go_to_directory(place, file);
    file_put(file);
    return !error && place->removed ? -ENOENT : error;
}

/* If the place is a link, puts its target and then `tail`, which may lie in `rest`, into `rest`. */
static int expand_link(struct place *place, char rest[REST], const char *tail, bool stops)
{
    char target[PATH_MAX];
    struct file *file;
    const struct mount_ops *ops = place->entry.mount->ops;
    int error = ops->jump ? ops->jump(place->entry, &file) : -EINVAL;
    if (error != -EINVAL) {
        if (error || (error = go_to_file(place, file, stops && !*tail)))
            return error;
        if (strlen(tail) >= REST || ++place->links > MAX_LINKS)
            return -ELOOP;
        memmove(rest, tail, strlen(tail) + 1);
        return 0;
    }
    long length = ops->readlink ? ops->readlink(place->entry, target, sizeof target) : 0;
    if (length <= 0)
        return -EINVAL;
    if (++place->links > MAX_LINKS)
        return -ELOOP;
    if ((size_t)length + strlen(tail) >= REST)
        return -ENAMETOOLONG;
    memmove(rest + length, tail, strlen(tail) + 1);
    memcpy(rest, target, (size_t)length);
    drop_name(place);
    if (rest[0] == '/')
        go_to_root(place);
    return 0;
}

/* Whether that settles it. */
static bool open_regular(struct place *place)
{
    const struct mount_ops *ops = place->entry.mount->ops;
    int error = ops->open_regular ? ops->open_regular(place->entry, place->opening, &place->opened)
                                  : -ENOSYS;
    place->status_error = error;
    place->has_status = error == -ENOENT;
    return !error || error == -ENOENT;
}

/* Stops at the last name. Returns 0, an error, or 1 if that is a link to follow. */
static int stop(struct place *place, const struct name *name, int how)
{
    place->slash = *name->end;
    if (place->slash && has(how, REFUSE_SLASH))
        return -EISDIR;
    if (!place->slash && has(how, OPEN_REGULAR) && open_regular(place))
        return 0;
    if (!has(how, place->slash ? LOOK_UP : FOLLOW) || place_stat(place))
        return 0;
    if (S_ISLNK(place->status.st_mode))
        return 1;
    return place->slash && !S_ISDIR(place->status.st_mode) ? -ENOTDIR : 0;
}

/* The same at a mount that is one file. */
static int stop_at_file(const struct place *place, const struct name *name, int how)
{
    bool stops = name->is_last && !has(how, ENTER);
    if (place->entry.mount->ops->readlink && !has(how, ONLY_DOWN) &&
        (!stops || has(how, *name->end ? LOOK_UP : FOLLOW)))
        return 1;
    return *name->end || !stops ? -ENOTDIR : 0;
}

static int off_the_mounts(const struct place *place, const struct name *name)
{
    explain("%s/%s is in no grant: allow it with --dir", place->path, name->start);
    return -ENOENT;
}

static int go_up(struct place *place);

/* Walks `text` from the place's directory. */
static int walk(struct place *place, const char *text, int how)
{
    char rest[REST];
    bool may_leap = true;
    for (struct name name; next_name(text, &name);) {
        int error = 0;
        bool stops = name.is_last && !has(how, ENTER);
        text = name.end;
        if (++place->steps > MAX_STEPS || (name.kind == LAST_DOTS && has(how, ONLY_DOWN)))
            return -ELOOP;
        if (name.kind == LAST_DOTS && (error = go_up(place)))
            return error;
        if ((place->last = name.kind) != LAST_NAME)
            continue;

        const struct point *point = point_child(place->point, name.start, name.length);
        if (place->removed || (!point && place->entry.mount == &scaffold))
            return place->removed ? -ENOENT : off_the_mounts(place, &name);
        if (!point && !stops && may_leap) {
            if ((error = leap(place, &name, how)) == -ENOENT)
                return error;
            text = name.end;
            if ((may_leap = !error))
                continue;
        }
        if ((error = add_name(place, &name)))
            return error;
        if (point) {
            if ((error = cross(place, point, text)))
                return error;
            if (!place->entry.mount->is_one_file)
                continue;
            if ((error = stop_at_file(place, &name, how)) != 1 ||
                (error = expand_link(place, rest, text, stops)))
                return error;
            text = rest;
            continue;
        }

        error =
            stops ? stop(place, &name, how) : go_down(place, place->entry.mount->ops->enter, NULL);
        if (!stops && !error)
            continue;
        if (stops ? error != 1 : error != -ENOTDIR || has(how, ONLY_DOWN))
            return error;
        if ((error = expand_link(place, rest, text, stops)) == -EINVAL && stops) {
            drop_name(place); /* it has just been replaced, so look again */
            text = name.start;
            continue;
        }
        if (error)
            return error == -EINVAL ? -ENOTDIR : error;
        text = rest;
        may_leap = true;
    }
    return 0;
}

/* ---- Finding a directory that is known by a node --------------------------------------------- */

struct sought {
    const struct mount *mount;
    intptr_t node;
    struct identity identity;
    char path[PATH_MAX]; /* where it may be */
};

/* Goes down to the path. Gives -ENOENT unless the directory is there. */
static int look(struct place *place, const struct sought *sought)
{
    go_to_root(place);
    int error = walk(place, sought->path, ONLY_DOWN);
    if (error)
        return error == -ENOTDIR ? -ENOENT : error;
    const struct mount *mount = place->entry.mount;
    if (!sought->mount->ops->locate) /* nothing moves there */
        return 0;
    if (place->point && place->point->mount && mount->identity.inode)
        return identity_equal(mount->identity, sought->identity) ? 0 : -ENOENT;
    if ((error = place_stat(place)))
        return error;
    return identity_equal(identity_of(&place->status), sought->identity) ? 0 : -ENOENT;
}

/* Asks a mount where the directory is in it, and looks there. -EAGAIN if it is no longer there. */
static int look_in(struct place *place, struct sought *sought, const struct mount *mount)
{
    char beneath[PATH_MAX];
    int error = mount->ops->locate(mount, sought->node, beneath);
    if (error)
        return error;
    if (snprintf(sought->path, PATH_MAX, "%s%s", mount->point->path, beneath) >= PATH_MAX)
        return -ENAMETOOLONG;
    error = look(place, sought);
    return error == -ENOENT ? -EAGAIN : error;
}

/* Its own mount comes first, since another may show the same directory. */
static int search(struct place *place, struct sought *sought)
{
    int error = look_in(place, sought, sought->mount);
    for (const struct mount *other = place->mounts->list; other && error == -ENOENT;
         other = other->next)
        if (other != sought->mount && other->ops == sought->mount->ops && !other->is_one_file)
            error = look_in(place, sought, other);
    return error;
}

/* Makes the directory the place. Only if it was removed does the place borrow its node. */
static int reach(struct place *place, struct sought *sought)
{
    int error = look(place, sought);
    if (!error || !sought->mount->ops->locate)
        return error;
    error = -EAGAIN;
    for (int tries = 0; error == -EAGAIN && tries < MAX_SEARCHES; tries++)
        error = search(place, sought);
    if (error != -ESTALE)
        return error == -EAGAIN ? -ENOENT : error;
    strcpy(place->path, sought->path);
    arrive(place, sought->mount, sought->node, false, NULL);
    place->removed = true;
    return 0;
}

static int go_up(struct place *place)
{
    const struct mount *mount = place->entry.mount;
    struct sought parent = {.mount = mount};
    const char *slash = strrchr(place->path, '/');
    memcpy(parent.path, place->path, slash ? (size_t)(slash - place->path) : 0);
    if (place->point || !mount->ops->parent) {
        go_to_root(place);
        return walk(place, parent.path, ONLY_DOWN);
    }

    struct stat status;
    int error = mount->ops->parent(mount, place->entry.directory, &parent.node);
    if (error)
        return error;
    const struct entry entry = {mount, parent.node, ".", place->entry.caller};
    if (!(error = mount->ops->stat(entry, &status))) {
        parent.identity = identity_of(&status);
        error = reach(place, &parent);
    }
    if (!error && place->removed)
        place->owns_node = true;
    else
        release_node(mount, parent.node);
    return error;
}

static int go_to_directory(struct place *place, struct file *directory)
{
    struct sought sought;
    sought.mount = directory->mount;
    sought.node = directory->node;
    sought.identity = directory->identity;
    mutex_lock(&directory->mutex);
    bool is_directory = directory->path && S_ISDIR(directory->mode);
    strcpy(sought.path, is_directory ? directory->path : "");
    mutex_unlock(&directory->mutex);
    int error = is_directory ? reach(place, &sought) : -ENOTDIR;
    if (error)
        return error;

    mutex_lock(&directory->mutex);
    char *path = strcmp(directory->path, place->path) ? strdup(place->path) : NULL;
    if (path) {
        free(directory->path);
        directory->path = path;
    }
    mutex_unlock(&directory->mutex);
    return 0;
}

int place_find_granted(struct place *place, const struct mounts *mounts, const char *path)
{
    /* Only on the way to a grant is no other file system asked anything. */
    const struct point *point = mounts->root;
    const struct mount *mount = point->mount;
    for (struct name name = {.end = path}; point && next_name(name.end, &name);)
        if ((point = point_child(point, name.start, name.length)) && point->mount)
            mount = point->mount;
    if (!mount || !granted_host_path(mount))
        return -ENOENT;
    int error =
        place_find(place, (struct path){mounts, NULL, path[0] ? path : "/", NULL}, ONLY_DOWN);
    return error || place->entry.mount == mount ? error : (place_release(place), -ENOENT);
}

int place_find(struct place *place, struct path path, int how)
{
    place->mounts = path.mounts;
    place->entry.caller = path.caller;
    place->owns_node = place->slash = false;
    place->links = place->steps = 0;
    go_to_root(place);
    int error = !path.text[0]                      ? -ENOENT
                : path.text[0] != '/' && path.from ? go_to_directory(place, path.from)
                                                   : 0;
    if (!error)
        error = walk(place, path.text, how);
    if (error)
        place_release(place);
    return error;
}
