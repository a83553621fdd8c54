/* Appends DIGIT to what `left` and `right` gave. */
#include <occlum/patch.h>

extern void (*volatile inside)(void);
extern int constructed;

int old_left(void) OCCLUM_ORIGINAL(left);
int old_right(void) OCCLUM_ORIGINAL(right);

__attribute__((constructor)) static void construct(void) { constructed++; }

int left(void)
{
    if (inside)
        inside();
    return old_left() * 10 + DIGIT;
}

int right(void) { return old_right() * 10 + DIGIT; }
