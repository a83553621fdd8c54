/* The runtime keeps users for the whole process, so there is no need to interrupt each thread. */
#include <unistd.h>

#include "syscall.h"

int __setxid(int number, int real, int effective, int saved)
{
    return syscall(number, real, effective, saved);
}
