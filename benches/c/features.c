// Does jobs through a C client. benches/src/features/mod.rs describes them.
#include <err.h>
#include <raftwright.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_VALUE = 1 << 20, MAX_WRITES = 1024 };

static raftwright_node_t *client;
static raftwright_reply_t *reply;
static raftwright_error_t *error;
static char zeros[MAX_VALUE];

static void check(raftwright_code_t code) {
    if (code) errx(1, "error[%s]: %s", raftwright_code_name(code), raftwright_error_message(error));
}

static raftwright_bytes_t text(const char *text) { return raftwright_bytes(text, strlen(text)); }

// Frees the reply, and gives its numbers.
static raftwright_kv_result_t result_of(raftwright_code_t code) {
    check(code);
    raftwright_kv_result_t result = *raftwright_reply_kv(reply);
    if (result.entry_count) result.length = result.entries[0].value.len;
    raftwright_reply_free(reply);
    return result;
}

static size_t transact(size_t size) {
    static raftwright_kv_write_t writes[MAX_WRITES];
    static char keys[MAX_WRITES][32];
    for (size_t n = 0; n < size; n++) {
        snprintf(keys[n], sizeof keys[n], "t/%zu", n);
        writes[n] = (raftwright_kv_write_t){.size = sizeof *writes,
                                            .operation = RAFTWRIGHT_KV_PUT,
                                            .key = text(keys[n]),
                                            .value = raftwright_bytes(zeros, 100)};
    }
    return result_of(raftwright_kv_transact(client, NULL, NULL, 0, writes, size, &reply, &error))
        .write_count;
}

static size_t watch(size_t size) {
    char prefix[32];
    snprintf(prefix, sizeof prefix, "%zu/", size);
    raftwright_stream_t *stream;
    check(raftwright_kv_watch(client, NULL, text(prefix), &stream, &error));
    size_t count = 0;
    while (result_of(raftwright_next(client, NULL, stream, &reply, &error)).event !=
           RAFTWRIGHT_KV_EVENT_SYNCED)
        count++;
    raftwright_stream_free(stream);
    return count;
}

static size_t lock(void) {
    raftwright_bytes_t name = text("lock");
    raftwright_kv_result_t held =
        result_of(raftwright_kv_acquire(client, NULL, name, text(""), 60000, 0, &reply, &error));
    raftwright_kv_result_t freed =
        result_of(raftwright_kv_release(client, NULL, name, held.fence, &reply, &error));
    return freed.outcome == RAFTWRIGHT_KV_DONE;
}

static size_t backup(void) {
    check(raftwright_backup(client, NULL, "backup", NULL, &error));
    struct stat file;
    return stat("backup", &file) ? 0 : (size_t)file.st_size;
}

static size_t run(const char *job, size_t size) {
    raftwright_bytes_t key = text("value"), value = raftwright_bytes(zeros, size);
    raftwright_bytes_t prefix = text("100000/"), none = text("");
    if (!strcmp(job, "put"))
        return result_of(raftwright_kv_put(client, NULL, key, value, &reply, &error)).length;
    if (!strcmp(job, "get"))
        return result_of(raftwright_kv_get(client, NULL, key, &reply, &error)).length;
    if (!strcmp(job, "scan"))
        return result_of(raftwright_kv_scan(client, NULL, prefix, none, size, &reply, &error))
            .entry_count;
    if (!strcmp(job, "transact")) return transact(size);
    if (!strcmp(job, "watch")) return watch(size);
    if (!strcmp(job, "lock")) return lock();
    return strcmp(job, "backup") ? 0 : backup();
}

int main(int count, char **arguments) {
    if (count != 2) errx(2, "give a member's address");
    raftwright_config_t *credentials = raftwright_config_new();
    check(raftwright_config_set(credentials, "secret_file", "secret", &error));
    check(raftwright_client_connect(arguments[1], credentials, 0, &client, &error));
    raftwright_config_free(credentials);
    char job[16];
    for (size_t size, times; scanf("%15s %zu %zu", job, &size, &times) == 3; fflush(stdout)) {
        size_t least = SIZE_MAX;
        while (times--) {
            size_t found = run(job, size);
            least = found < least ? found : least;
        }
        printf("%zu\n", least);
    }
    raftwright_node_free(client);
}
