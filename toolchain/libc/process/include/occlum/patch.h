/* Replacing functions while a program runs. See docs/patches.md. */
#ifndef _OCCLUM_PATCH_H
#define _OCCLUM_PATCH_H

#ifdef __cplusplus
extern "C" {
#endif

/* Goes before a function's definition. occlum-cc knows the function by this count of NOPs. */
#ifdef __clang__
#define OCCLUM_PATCHABLE __attribute__((__noinline__, __used__, __patchable_function_entry__(23)))
#else
#define OCCLUM_PATCHABLE __attribute__((__noipa__, __patchable_function_entry__(23)))
#endif

/*
 * In a patch, declares a function that calls what this patch's `name` replaces:
 *
 *     int old_parse(const char *line) OCCLUM_ORIGINAL(parse);
 */
#define OCCLUM_ORIGINAL(name) __asm__("__occlum_original." #name)

typedef struct occlum_patch occlum_patch;

/*
 * Replaces all the functions that the signed patch at `path` defines, at one instant. On failure it
 * replaces none and returns NULL, and dlerror says why.
 */
occlum_patch *occlum_patch_apply(const char *path);

/* Takes a patch out, at one instant. Returns 0, or -1 and dlerror says why. */
int occlum_patch_revert(occlum_patch *patch);

#ifdef __cplusplus
}
#endif
#endif
