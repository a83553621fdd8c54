/* A shuffled program that loads module.c, again and again, and is called back by it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <unwind.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d\n", __LINE__), _exit(1)))

int main(int count, char **arguments);

static void shuffle(void) { CHECK(syscall(1043) == 0); }

static int is_in(void *address, const char *function)
{
    Dl_info info;
    return dladdr(address, &info) && info.dli_sname && !strcmp(info.dli_sname, function);
}

static _Unwind_Reason_Code visit(struct _Unwind_Context *context, void *found)
{
    shuffle();
    void *site = (void *)_Unwind_GetIP(context);
    *(int *)found += is_in(site, "call_back") * 10 + is_in(site, "main") * 100;
    return _URC_NO_REASON;
}

static int called_back(void)
{
    int found = 0;
    shuffle();
    CHECK(is_in(__builtin_return_address(0), "call_back"));
    _Unwind_Backtrace(visit, &found);
    return found;
}

int main(int count, char **arguments)
{
    for (int round = 0; round < 20; round++) {
        void *module = dlopen(arguments[count - 1], RTLD_NOW);
        CHECK(module || !puts(dlerror()));
        int (*call_back)(int (*)(void)) = dlsym(module, "call_back");
        int (*jump_across)(void (*)(void)) = dlsym(module, "jump_across");
        CHECK(call_back(called_back) == 111);
        CHECK(jump_across(shuffle));
        CHECK(dlsym(RTLD_DEFAULT, "puts") == puts);
        CHECK(!dlclose(module));
    }
    puts("ok");
}
