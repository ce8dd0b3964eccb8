// What cgo cannot say in Go: function pointers, thread-local storage, and code that must run
// without Go's scheduler.

#ifndef RWGO_SHIM_H
#define RWGO_SHIM_H

#include <signal.h>
#include <stdlib.h>

#include <raftwright.h>

// Returned by value, so that Go needs no heap for it.
typedef struct {
    raftwright_code_t code;
    raftwright_error_t *error;
} rwgo_result_t;

// What comes before each log record's text in the pipe.
typedef struct {
    int64_t unix_ns;
    uint32_t dropped; // Records that found the pipe full since the last that did not.
    uint16_t level;
    uint16_t length; // Of the message, keys and values, each with a NUL unless it was cut short.
} rwgo_record_t;

rwgo_result_t rwgo_propose(const raftwright_node_t *node, uint64_t tag, uint64_t timeout_ms,
                           uint64_t token, uint32_t since, bool frees_space,
                           raftwright_bytes_t request_id, const uint8_t *data, size_t length);

raftwright_code_t rwgo_start(const raftwright_config_t *config, uintptr_t machine, bool has_digest,
                             bool has_query, raftwright_node_t **node, raftwright_error_t **error);

raftwright_code_t rwgo_import(const char *data_dir, uintptr_t reader, raftwright_reply_t **reply,
                              raftwright_error_t **error);

// Takes over the pipe's end, which must not block, and closes it after the last record.
raftwright_code_t rwgo_log_to(raftwright_config_t *config, uint32_t level, int pipe_end,
                              raftwright_error_t **error);

// An empty slice from Rust has a small address, which Go's stack must never hold. This gives NULL.
raftwright_bytes_t rwgo_reply_bytes(const raftwright_reply_t *reply);

// Gives this thread the signal mask that the process began with, as Go's own threads have, and
// gives the earlier mask.
sigset_t rwgo_unblock_signals(void);
void rwgo_restore_signals(sigset_t mask);

// Marks this thread as inside a read of that node, or of none, and gives the earlier mark.
const raftwright_node_t *rwgo_mark_reading(const raftwright_node_t *node);

// As raftwright_node_may_wait. Inside a read of that node, it gives a misuse that has no error.
rwgo_result_t rwgo_may_wait(const raftwright_node_t *node);

#endif
