/* A program that names its modules, and so has them before its constructors run. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern int provided_data[3], *provided_pointer;
extern __thread char provided_tls[200000];
int provided(void);
void *address_of_provided(void), *address_of_strcmp(void);
size_t length_of(const char *);
FILE *standard_output(void);
const char *ask(void);

static __thread int (*relocated)(void) = provided;

void event(char kind, const char *name) { printf("%c%s ", kind, name); }

const char *who(void) { return "program"; }

__attribute__((constructor)) static void construct(void) { event('+', who()); }

__attribute__((destructor)) static void destruct(void) { event('-', who()); }

static void at_exit(void) { event('x', who()); }

static void *in_thread(void *unused)
{
    provided_tls[0] += 10;
    printf("%d ", relocated());
    return unused;
}

int main(void)
{
    pthread_t thread;
    atexit(at_exit);
    provided_data[0] += 100;
    in_thread(NULL);
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
    printf("%s ", ask());
    return provided_pointer != &provided_data[2] || address_of_provided() != (void *)provided ||
           standard_output() != stdout || address_of_strcmp() != (void *)strcmp ||
           length_of("four") != 4;
}
