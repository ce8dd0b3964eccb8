//go:build cgo && linux && !(386 || arm || mips || mipsle)

#include "shim.h"

#include <limits.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "_cgo_export.h"

rwgo_result_t rwgo_propose(const raftwright_node_t *node, uint64_t tag, uint64_t timeout_ms,
                           uint64_t token, uint32_t since, bool frees_space,
                           raftwright_bytes_t request_id, const uint8_t *data, size_t length) {
    raftwright_options_t options = {.size = sizeof options,
                                    .tag = tag,
                                    .timeout_ms = timeout_ms,
                                    .token = token,
                                    .since = since,
                                    .frees_space = frees_space,
                                    .request_id = request_id};
    raftwright_bytes_t command = {data, length};
    rwgo_result_t result = {0};
    result.code = raftwright_propose(node, &options, command, NULL, &result.error);
    return result;
}

// A function that Go exports cannot take a pointer to const.
static bool apply(uintptr_t machine, const raftwright_command_t *commands, size_t count,
                  raftwright_context_t *context) {
    return rwgoApply(machine, (raftwright_command_t *)commands, count, context);
}

static bool query(uintptr_t machine, raftwright_bytes_t bytes, raftwright_context_t *context) {
    return rwgoQuery(machine, &bytes, context);
}

raftwright_code_t rwgo_start(const raftwright_config_t *config, uintptr_t machine, bool has_digest,
                             bool has_query, raftwright_node_t **node, raftwright_error_t **error) {
    raftwright_state_machine_t callbacks = {
        .size = sizeof callbacks,
        .user = machine,
        .apply = apply,
        .capture = rwgoCapture,
        .snapshot = rwgoWriteCapture,
        .release_capture = rwgoReleaseCapture,
        .restore = rwgoRestore,
        .durable_position = rwgoDurablePosition,
        .release = rwgoRelease,
        .query = has_query ? query : NULL,
    };
    if (has_digest) {
        callbacks.capture_digest = rwgoCaptureDigest;
        callbacks.digest = rwgoWriteCapture;
    }
    return raftwright_node_start(config, &callbacks, node, error);
}

raftwright_code_t rwgo_import(const char *data_dir, uintptr_t reader, raftwright_reply_t **reply,
                              raftwright_error_t **error) {
    return raftwright_offline_import(data_dir, rwgoImportRead, reader, reply, error);
}

struct log {
    int pipe_end;
    atomic_uint dropped;
};

// No longer than PIPE_BUF, so that it is written whole or not at all.
struct record {
    rwgo_record_t head;
    char text[PIPE_BUF - sizeof(rwgo_record_t)];
};

static void append(struct record *record, const char *text) {
    size_t room = sizeof record->text - record->head.length;
    size_t length = strlen(text) + 1;
    length = length < room ? length : room;
    memcpy(record->text + record->head.length, text, length);
    record->head.length += length;
}

// This runs on the protocol thread. A call into Go would wait for the scheduler, behind every
// runnable goroutine, and so delay heartbeats.
static void write_log(uintptr_t user, uint32_t level, const char *message,
                      const raftwright_pair_t *fields, size_t count) {
    struct log *log = (struct log *)user;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct record record;
    record.head = (rwgo_record_t){.unix_ns = now.tv_sec * INT64_C(1000000000) + now.tv_nsec,
                                  .dropped = atomic_exchange(&log->dropped, 0),
                                  .level = level};
    append(&record, message);
    for (size_t i = 0; i < count; i++) {
        append(&record, fields[i].key);
        append(&record, fields[i].value);
    }
    if (write(log->pipe_end, &record, sizeof record.head + record.head.length) < 0) {
        atomic_fetch_add(&log->dropped, record.head.dropped + 1);
    }
}

static void close_log(uintptr_t user) {
    struct log *log = (struct log *)user;
    close(log->pipe_end);
    free(log);
}

raftwright_code_t rwgo_log_to(raftwright_config_t *config, uint32_t level, int pipe_end,
                              raftwright_error_t **error) {
    struct log *log = calloc(1, sizeof *log);
    if (log == NULL) {
        close(pipe_end);
        return RAFTWRIGHT_INTERNAL;
    }
    log->pipe_end = pipe_end;
    raftwright_logger_t logger = {.size = sizeof logger,
                                  .user = (uintptr_t)log,
                                  .level = level,
                                  .log = write_log,
                                  .release = close_log};
    return raftwright_config_logger(config, &logger, error);
}

raftwright_bytes_t rwgo_reply_bytes(const raftwright_reply_t *reply) {
    raftwright_bytes_t bytes = raftwright_reply_bytes(reply);
    return bytes.len > 0 ? bytes : (raftwright_bytes_t){0};
}

static _Thread_local const raftwright_node_t *reading;

const raftwright_node_t *rwgo_mark_reading(const raftwright_node_t *node) {
    const raftwright_node_t *earlier = reading;
    reading = node;
    return earlier;
}

rwgo_result_t rwgo_may_wait(const raftwright_node_t *node) {
    rwgo_result_t result = {.code = RAFTWRIGHT_MISUSE};
    if (reading != node) result.code = raftwright_node_may_wait(node, &result.error);
    return result;
}

static sigset_t first_mask;

__attribute__((constructor)) static void note_first_mask(void) {
    pthread_sigmask(SIG_BLOCK, NULL, &first_mask);
}

sigset_t rwgo_unblock_signals(void) {
    sigset_t earlier, wanted = first_mask;
    pthread_sigmask(SIG_BLOCK, NULL, &earlier);
    // What the runtime has unblocked, it needs.
    for (int signal = 1; signal < NSIG; signal++) {
        if (sigismember(&earlier, signal) == 0) sigdelset(&wanted, signal);
    }
    pthread_sigmask(SIG_SETMASK, &wanted, NULL);
    return earlier;
}

void rwgo_restore_signals(sigset_t mask) { pthread_sigmask(SIG_SETMASK, &mask, NULL); }
