/* C with a cleanup, compiled with -fexceptions: a module, and a part of each program. */
void event(char kind, const char *name);

static void clean(const char **name) { event('-', *name); }

void THROUGH(void (*function)(void))
{
    const char *name __attribute__((cleanup(clean))) = NAME;
    function();
}
