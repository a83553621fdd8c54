/* The bytes of files. All that lies past a file's end, in any page that it has, is zeros. */
#include "efs/files/files.h"

#include <fcntl.h>
#include <unistd.h>

static const uint8_t zeros[EFS_BLOCK];

static int check_regular(const struct node *node)
{
    return S_ISREG(node->record.mode) ? 0 : S_ISDIR(node->record.mode) ? -EISDIR : -EINVAL;
}

static int get_regular(struct efs *fs, uint64_t inode, struct node **node)
{
    int error = node_get(fs, inode, node);
    return error ? error : check_regular(*node);
}

/* ---- Reading --------------------------------------------------------------------------------- */

/* Long reads of a file that cannot fit in the cache would only push everything else out of it. */
static bool is_scan(const struct node *node, const struct efs_io *io)
{
    return io->size >= 8 * EFS_BLOCK &&
           node->tree.root.pages > node->tree.store->cache_limit / EFS_BLOCK;
}

static long read_node(struct node *node, struct efs_io *io)
{
    if (io->offset < 0)
        return -EINVAL;
    if (io->offset >= node->record.size)
        return 0;
    int64_t start = io->offset, end = start + MIN(io->size, (size_t)(node->record.size - start));
    while (io->offset < end) {
        int64_t index = io->offset / EFS_BLOCK, within = io->offset % EFS_BLOCK;
        size_t size = MIN(EFS_BLOCK - within, end - io->offset);
        const uint8_t *page;

        /* Damage fails the whole call, since a short read would be taken for the file's end. */
        int error = tree_read(&node->tree, index, howmany(end, EFS_BLOCK) - index, &page);
        if (error) {
            io->offset = start;
            return error;
        }
        if ((error = io->copy(io->context, (void *)((page ? page : zeros) + within), size)))
            return io->offset > start ? io->offset - start : error;
        if (page && within + size == EFS_BLOCK && is_scan(node, io))
            tree_pass(page);
        io->offset += size;
    }
    return end - start;
}

long efs_read_io(struct efs *fs, uint64_t inode, struct efs_io *io)
{
    struct node *node;
    long result;
    if (!(result = begin_reading(fs)) && !(result = get_regular(fs, inode, &node)))
        result = read_node(node, io);
    return end_reading(fs, result);
}

static int copy_out(void *context, void *bytes, size_t size)
{
    char **to = context;
    *to = mempcpy(*to, bytes, size);
    return 0;
}

long efs_read(struct efs *fs, uint64_t inode, void *bytes, size_t size, int64_t offset)
{
    char *to = bytes;
    return efs_read_io(fs, inode, &(struct efs_io){copy_out, &to, size, offset, false});
}

long efs_readlink(struct efs *fs, uint64_t inode, char *target, size_t size)
{
    struct efs_io io = {copy_out, &target, size, 0, false};
    struct node *node;
    long result;
    if (!(result = begin_reading(fs)) && !(result = node_get(fs, inode, &node)))
        result = S_ISLNK(node->record.mode) ? read_node(node, &io) : -EINVAL;
    return end_reading(fs, result);
}

static int64_t seek_node(struct node *node, int64_t offset, int whence)
{
    int64_t size = node->record.size;
    if (whence != SEEK_DATA && whence != SEEK_HOLE)
        return -EINVAL;
    if (offset < 0 || offset >= size)
        return -ENXIO;
    uint64_t index = offset / EFS_BLOCK;
    int error = tree_seek(&node->tree, &index, whence == SEEK_DATA);
    if (error)
        return error;
    if (index >= (uint64_t)howmany(size, EFS_BLOCK))
        return whence == SEEK_DATA ? -ENXIO : size;
    return MAX(offset, (int64_t)index * EFS_BLOCK);
}

int64_t efs_seek(struct efs *fs, uint64_t inode, int64_t offset, int whence)
{
    struct node *node;
    int64_t result;
    if (!(result = begin_reading(fs)) && !(result = get_regular(fs, inode, &node)))
        result = seek_node(node, offset, whence);
    return end_reading(fs, result);
}

/* ---- Writing --------------------------------------------------------------------------------- */

/* A page that is there already can be written even when the image is full. */
static int room_for_page(struct efs *fs, struct node *node, uint64_t index)
{
    int result = tree_has(&node->tree, index);
    if (result >= 0 && !(result = make_room(fs, !result)))
        node_dirty(fs, node);
    return result;
}

static int write_piece(struct efs *fs, struct node *node, struct efs_io *io, size_t size)
{
    uint64_t index = io->offset / EFS_BLOCK;
    uint8_t piece[EFS_BLOCK], *page; /* so that a copy that fails leaves the page alone */
    int error;
    if ((error = room_for_page(fs, node, index)) || (error = io->copy(io->context, piece, size)))
        return error;
    error = size == EFS_BLOCK ? tree_replace(&node->tree, index, &page)
                              : tree_change(&node->tree, index, &page);
    if (error)
        return error;
    memcpy(page + io->offset % EFS_BLOCK, piece, size);
    io->offset += size;
    node->record.size = MAX(node->record.size, io->offset);
    return 0;
}

static long write_node(struct efs *fs, struct node *node, struct efs_io *io)
{
    int64_t start = io->append ? node->record.size : io->offset;
    if (start < 0)
        return -EINVAL;
    if (!io->size)
        return 0;
    if (start >= EFS_MAX_FILE)
        return -EFBIG;
    int64_t end = start + MIN(io->size, (size_t)(EFS_MAX_FILE - start));
    int error = 0;
    for (io->offset = start; !error && io->offset < end;) {
        size_t size = MIN(EFS_BLOCK - io->offset % EFS_BLOCK, end - io->offset);
        error = write_piece(fs, node, io, size);
    }
    if (io->offset == start)
        return error;
    node_stamp(fs, node, true);
    return io->offset - start;
}

long efs_write_io(struct efs *fs, uint64_t inode, struct efs_io *io)
{
    struct node *node;
    long result;
    if (!(result = begin_changing(fs)) && !(result = get_regular(fs, inode, &node))) {
        fs->busy = node;
        result = write_node(fs, node, io);
    }
    return end_changing(fs, result);
}

static int copy_in(void *context, void *bytes, size_t size)
{
    const char **from = context;
    memcpy(bytes, *from, size);
    *from += size;
    return 0;
}

long efs_write(struct efs *fs, uint64_t inode, const void *bytes, size_t size, int64_t offset)
{
    const char *from = bytes;
    return efs_write_io(fs, inode, &(struct efs_io){copy_in, &from, size, offset, false});
}

/* ---- Holes ----------------------------------------------------------------------------------- */

/* The page that an offset lies inside, ready to be changed. NULL for a hole, or between pages. */
static int get_edge(struct node *node, int64_t offset, uint8_t **page)
{
    int result = offset % EFS_BLOCK ? tree_has(&node->tree, offset / EFS_BLOCK) : 0;
    *page = NULL;
    return result > 0 ? tree_change(&node->tree, offset / EFS_BLOCK, page) : result;
}

/* The edges are fetched first, so that damage there leaves the file as it was. */
static int punch(struct efs *fs, struct node *node, int64_t start, int64_t end)
{
    uint64_t to = end == EFS_MAX_FILE ? UINT64_MAX : (uint64_t)end / EFS_BLOCK;
    uint8_t *first, *last;
    int error;
    node_dirty(fs, node);
    if ((error = get_edge(node, start, &first)) || (error = get_edge(node, end, &last)) ||
        (error = tree_cut(&node->tree, howmany(start, EFS_BLOCK), to)))
        return error;
    if (first)
        memset(first + start % EFS_BLOCK, 0, MIN(EFS_BLOCK - start % EFS_BLOCK, end - start));
    if (last && last != first)
        memset(last, 0, end % EFS_BLOCK);
    return 0;
}

int contents_resize(struct efs *fs, struct node *node, int64_t size)
{
    int error = size < 0 ? -EINVAL : check_regular(node);
    if (!error && size > EFS_MAX_FILE)
        error = -EFBIG;
    if (!error && size <= node->record.size)
        error = punch(fs, node, size, EFS_MAX_FILE);
    if (!error)
        node->record.size = size;
    return error;
}

/* Pages of zeros are all the promise that is needed: see room_for_page. */
static int fill_holes(struct efs *fs, struct node *node, uint64_t index, uint64_t end)
{
    if (end - index > fs->store.commit.limit - fs->store.commit.used + node->tree.root.pages)
        return -ENOSPC;
    int error;
    uint8_t *page;
    while (!(error = tree_seek(&node->tree, &index, false)) && index < end)
        if ((error = room_for_page(fs, node, index)) ||
            (error = tree_change(&node->tree, index, &page)))
            break;
    return error;
}

static int allocate(struct efs *fs, struct node *node, int mode, int64_t offset, int64_t size)
{
    int action = mode & ~FALLOC_FL_KEEP_SIZE;
    bool keeps_size = mode & FALLOC_FL_KEEP_SIZE, punches = action == FALLOC_FL_PUNCH_HOLE;
    if (offset < 0 || size <= 0)
        return -EINVAL;
    if (action && action != FALLOC_FL_ZERO_RANGE && !(punches && keeps_size))
        return -EOPNOTSUPP;
    if (size > EFS_MAX_FILE - offset)
        return -EFBIG;

    int64_t end = offset + size;
    int error = make_room(fs, false);
    if (!error && action)
        error = punch(fs, node, offset, end);
    if (!error && !punches)
        error = fill_holes(fs, node, offset / EFS_BLOCK, howmany(end, EFS_BLOCK));
    if (error)
        return error;
    node_stamp(fs, node, true);
    if (!keeps_size)
        node->record.size = MAX(node->record.size, end);
    return 0;
}

int efs_allocate(struct efs *fs, uint64_t inode, int mode, int64_t offset, int64_t size)
{
    struct node *node;
    int error;
    if (!(error = begin_changing(fs)) && !(error = get_regular(fs, inode, &node))) {
        fs->busy = node;
        error = allocate(fs, node, mode, offset, size);
    }
    return end_changing(fs, error);
}
