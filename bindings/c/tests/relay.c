// A relay between an admin client and a node, which can break a connection or edit the answers.
#include "rig.h"

#include <arpa/inet.h>
#include <poll.h>

enum { PREAMBLE_BYTES = 8, HEADER_BYTES = 8, MAX_FRAME_BYTES = 65536 };

static struct sockaddr_in node_at;
static const char *closing_word;
static const raftwright_pair_t *edits;

static struct sockaddr_in parse(const char *address) {
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons(atoi(strchr(address, ':') + 1)),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static uint32_t checksum(const uint8_t *bytes, size_t len) {
    uint32_t crc = UINT32_MAX;
    while (len--) {
        crc ^= *bytes++;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    }
    return ~crc;
}

static bool take(int from, void *bytes, ssize_t len) {
    return recv(from, bytes, len, MSG_WAITALL) == len;
}

static bool give(int to, const void *bytes, ssize_t len) {
    return send(to, bytes, len, MSG_NOSIGNAL) == len;
}

static bool pass_preamble(int from, int to) {
    uint8_t preamble[PREAMBLE_BYTES];
    return take(from, preamble, sizeof preamble) && give(to, preamble, sizeof preamble);
}

static bool pass_frame(int from, int to, bool is_from_client) {
    uint32_t header[2];
    uint8_t payload[MAX_FRAME_BYTES];
    if (!take(from, header, HEADER_BYTES)) return false;
    size_t len = ntohl(header[0]);
    CHECK(len <= sizeof payload);
    if (!take(from, payload, len)) return false;
    if (is_from_client && closing_word && memmem(payload, len, closing_word, strlen(closing_word)))
        return false;
    for (const raftwright_pair_t *edit = edits; !is_from_client && edit && edit->key; edit++) {
        size_t size = strlen(edit->key);
        CHECK(size == strlen(edit->value));
        for (void *found; (found = memmem(payload, len, edit->key, size));)
            memcpy(found, edit->value, size);
    }
    header[1] = htonl(checksum(payload, len));
    return give(to, header, HEADER_BYTES) && give(to, payload, len);
}

static void *serve(void *client) {
    struct pollfd ends[] = {{(intptr_t)client, POLLIN, 0},
                            {socket(AF_INET, SOCK_STREAM, 0), POLLIN, 0}};
    bool has_begun[2] = {0}, is_open = !connect(ends[1].fd, (void *)&node_at, sizeof node_at);
    while (is_open && poll(ends, 2, -1) > 0) {
        int side = ends[0].revents ? 0 : 1, from = ends[side].fd, to = ends[!side].fd;
        is_open = has_begun[side] ? pass_frame(from, to, side == 0) : pass_preamble(from, to);
        has_begun[side] = true;
    }
    close(ends[0].fd), close(ends[1].fd);
    return NULL;
}

static void detach(void *(*run)(void *), intptr_t descriptor) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, run, (void *)descriptor) && !pthread_detach(thread));
}

static void *accept_all(void *listener) {
    for (int client; (client = accept((intptr_t)listener, NULL, NULL)) >= 0;) detach(serve, client);
    return NULL;
}

raftwright_node_t *admin_by_relay(raftwright_node_t *node, const char *word,
                                  const raftwright_pair_t *replacements) {
    node_at = parse(raftwright_node_address(node)), closing_word = word, edits = replacements;
    const char *address = free_address();
    struct sockaddr_in at = parse(address);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(!setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
    CHECK(!bind(listener, (void *)&at, sizeof at) && !listen(listener, 8));
    detach(accept_all, listener);
    raftwright_node_t *admin;
    OK(raftwright_admin_connect(address, NULL, TIMEOUT_MS, &admin, ERR));
    return own_node(admin);
}
