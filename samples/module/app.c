/* Loads the module that its argument names, calls it, and unloads it. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    void *module = dlopen(argc > 1 ? argv[1] : "./greeter.so", RTLD_NOW);
    void (*greet)(const char *) = module ? (void (*)(const char *))dlsym(module, "greet") : NULL;
    if (!greet) {
        puts(dlerror());
        return 1;
    }
    greet("sandbox");
    return dlclose(module);
}
