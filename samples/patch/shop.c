/*
 * shop PORT WORKERS
 *
 * An HTTP server on 127.0.0.1 that answers GET /COUNT with the price of that many items. It forks
 * its workers, and replaces any that ends. It has a bug, which fix.c mends while it runs.
 */
#include <netinet/in.h>
#include <occlum/patch.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static long unit_price = 250;

/* Ten or more should be a tenth cheaper. */
OCCLUM_PATCHABLE static long price(long count)
{
    return count * unit_price * (count > 10 ? 9 : 10) / 10;
}

static void *serve(void *argument)
{
    FILE *client = fdopen((int)(intptr_t)argument, "r");
    long count = 0;
    for (char line[1024], body[32]; client && fgets(line, sizeof line, client);) {
        if (!strncmp(line, "GET /", 5))
            count = labs(strtol(line + 5, NULL, 10) % 1000000);
        if (!strcmp(line, "\r\n")) {
            int size = snprintf(body, sizeof body, "%ld\n", price(count));
            dprintf(fileno(client), "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", size, body);
        }
    }
    if (client)
        fclose(client);
    return NULL;
}

static void work(int listener)
{
    for (;;) {
        pthread_t thread;
        int client = accept(listener, NULL, NULL);
        if (client >= 0 && !pthread_create(&thread, NULL, serve, (void *)(intptr_t)client))
            pthread_detach(thread);
        else if (client >= 0)
            close(client);
    }
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: shop PORT WORKERS\n", stderr);
        return 2;
    }
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)atoi(argv[1])),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM, 0), workers = atoi(argv[2]);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 128)) {
        perror("shop");
        return 1;
    }
    signal(SIGPIPE, SIG_IGN);
    dprintf(STDOUT_FILENO, "listening\n");
    if (!workers) /* policy 1 has no fork */
        work(listener);
    for (;; workers += wait(NULL) > 0)
        for (; workers > 0; workers--)
            if (!fork())
                work(listener);
}
