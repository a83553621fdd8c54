// load: --listen 127.0.0.1:PORT
#include "check.h"
#include <netinet/tcp.h>

int main(void)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0), value = 1;
    socklen_t size = sizeof value;
    CHECK(!setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &value, size));
    CHECK(!setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &value, size));
    CHECK(!setsockopt(fd, IPPROTO_IP, IP_TOS, &(int){16}, size));
    CHECK(!getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &value, &size) && value == AF_INET);
}
