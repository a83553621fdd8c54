// load: --listen 127.0.0.1:PORT --connect 127.0.0.1:PORT
#include "check.h"

int main(void)
{
    struct sockaddr_in address = {AF_INET, htons(PORT), {htonl(INADDR_LOOPBACK)}};
    int server = socket(AF_INET, SOCK_DGRAM, 0), client = socket(AF_INET, SOCK_DGRAM, 0);
    char text[8];
    CHECK(!bind(server, (void *)&address, sizeof address));
    CHECK(sendto(client, "ping", 4, 0, (void *)&address, sizeof address) == 4);
    CHECK(recv(server, text, sizeof text, 0) == 4);
}
