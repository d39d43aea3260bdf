/* Find out which request a prompt belongs to. npast gives each request a header with a tag, which
 * routers pass on, and the thread that receives a request also tokenises it.
 */
#pragma once
#include <arpa/inet.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <strings.h>
#include <sys/socket.h>

typedef struct {
    uint32_t tag, port;
    unsigned char address[16]; /* Where this process got it, as IPv6. Zeros if not on a port. */
} arrival;

/* Returns whether these bytes begin a request. Its tag is 0 if they hold none. */
static bool read_tag(const char *data, size_t size, uint32_t *tag) {
    static const char name[] = "\nx-npast-request: ";
    const size_t length = sizeof name - 1, digits = 8;
    const char *end = data + size, *line = size > 5 ? memchr(data, '\n', size) : NULL;
    if (!line || memcmp(data, "POST ", 5) || !memmem(data, line - data, " HTTP/1.", 8)) return false;
    *tag = 0;
    /* Not past the empty line: a body may quote anything. */
    for (; line && (size_t)(end - line) >= length + digits && line[1] != '\r';
         line = memchr(line + 1, '\n', end - line - 1)) {
        if (strncasecmp(line, name, length)) continue;
        for (const char *at = line + length; at < line + length + digits; at++)
            *tag = *tag << 4 | ((*at <= '9' ? *at - '0' : *at - 'a' + 10) & 15);
        break;
    }
    return true;
}

static arrival arrival_at(int socket, uint32_t tag) {
    arrival found = {.tag = tag};
    union {
        struct sockaddr any;
        struct sockaddr_in four;
        struct sockaddr_in6 six;
    } local = {0};
    if (getsockname(socket, &local.any, &(socklen_t){sizeof local})) return found;
    if (local.any.sa_family == AF_INET) {
        found.port = ntohs(local.four.sin_port);
        memset(found.address + 10, 0xff, 2);
        memcpy(found.address + 12, &local.four.sin_addr, 4);
    } else if (local.any.sa_family == AF_INET6) {
        found.port = ntohs(local.six.sin6_port);
        memcpy(found.address, &local.six.sin6_addr, 16);
    }
    return found;
}
