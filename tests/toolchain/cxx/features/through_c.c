/* Frames of C between a throw and its catch. Built with -fexceptions, the cleanup runs. */
static void mark(int **cleaned)
{
    ++**cleaned;
}

void through_c(void (*callback)(void), int *cleaned)
{
    int *guard __attribute__((cleanup(mark))) = cleaned;
    callback();
    *guard = 100;
}
