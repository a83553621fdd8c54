/* What user.c needs, and what the linked program does. */
#include <stdio.h>
#include <string.h>

int provided_data[3] = {1, 2, 3};
int *provided_pointer = &provided_data[2];
__thread char provided_tls[200000] = {7};

int provided(void) { return provided_data[0] + provided_tls[0]; }

void *address_of_provided(void) { return (void *)provided; }

void *address_of_strcmp(void) { return (void *)strcmp; }

size_t length_of(const char *text) { return strlen(text); }

FILE *standard_output(void) { return stdout; }
