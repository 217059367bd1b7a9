// Prints the IPv4 addresses that the C library gives for a name, one to a line. It fails if there are none.

#define _POSIX_C_SOURCE 200809L

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <sys/socket.h>

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: resolve NAME\n", stderr);
        return 2;
    }
    const struct addrinfo hints = {.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    const int error = getaddrinfo(argv[1], NULL, &hints, &found);
    if (error != 0) {
        fprintf(stderr, "%s\n", gai_strerror(error));
        return 1;
    }
    for (const struct addrinfo *entry = found; entry != NULL; entry = entry->ai_next) {
        if (entry->ai_family == AF_INET) {
            const struct sockaddr_in *address = (const struct sockaddr_in *)entry->ai_addr;
            puts(inet_ntoa(address->sin_addr));
        }
    }
    freeaddrinfo(found);
    return 0;
}
