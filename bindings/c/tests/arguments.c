// Every exported function, called wrongly. ../test checks that this file leaves none out.
#include "rig.h"

#include <stddef.h>

// Refused, with a message that names the argument, and with no reply written.
#define REFUSED(call, words) (fresh_reply(), FAILS(call, MISUSE, words), CHECK(!reply))
#define NO_BYTES raftwright_bytes(NULL, 1)
#define NOT_UTF8 "\xff"
#define K TEXT("k")

static const raftwright_step_t step = {RAFTWRIGHT_REMOVE, "nobody"};
static const raftwright_pair_t pair = {"stable_for", "1s"};
static raftwright_stream_t *stream;
static const raftwright_kv_write_t good_write = {
    .size = sizeof good_write, .operation = RAFTWRIGHT_KV_PUT, .key = {(const uint8_t *)"k", 1}};

static bool always(uintptr_t argument) { return argument == 0; }

// Every request, with good values for its own arguments.
// clang-format off
#define REQUESTS(X)                                                                               \
    X(propose, TEXT("1"), ) X(query, K, ) X(barrier, ) X(ready, ) X(stop, ) X(stopped, )          \
    X(status, ) X(history, ) X(metrics, ) X(plan, &step, 1, ) X(change, &step, 1, ) X(leave, )    \
    X(scale, "1", ) X(policy, ) X(set_policy, &pair, 1, ) X(safe_to_stop, ) X(transfer, NULL, )   \
    X(publish, &pair, 1, ) X(published, ) X(backup, "backup", ) X(next, stream, )                 \
    X(kv_write, &good_write, ) X(kv_put, K, K, ) X(kv_get, K, ) X(kv_scan, K, K, 0, )             \
    X(kv_acquire, K, K, 1000, 0, ) X(kv_renew, K, 1, 1000, ) X(kv_release, K, 1, ) X(kv_holder, K, ) \
    X(transfer_for, NULL, 1, ) X(drain, "n1", ) X(undo_drain, "n1", )                             \
    X(vouch, ) X(heal, "n1", ) X(snapshot, ) X(request, "\"policy\"", )                            \
    X(kv_transact, NULL, 0, &good_write, 1, ) X(kv_locks, K, K, 0, ) X(kv_hold, K, K, 1000, 0, )  \
    X(kv_keep, K, 1, 1000, ) X(safe_to_stop_zone, "a", ) X(wait_until, always, 0, )               \
    X(state_changed, 0, )
// clang-format on

static void all_fail(raftwright_node_t *node, const raftwright_options_t *options,
                     raftwright_code_t code, const char *words) {
#define X(name, ...)                                                  \
    CHECK(raftwright_##name(node, options, __VA_ARGS__ OUT) == code); \
    CHECK(!reply && strstr(raftwright_error_message(error), words));  \
    CHECK(raftwright_##name(node, options, __VA_ARGS__ NULL, NULL) == code);
    REQUESTS(X)
#undef X
    CHECK(raftwright_kv_lost(node, options, K, 1, OUT) == code);
    CHECK(raftwright_propose_many_with(node, options, NULL, 0, NULL, ERR) == code);
    CHECK(raftwright_kv_watch(node, options, K, &(raftwright_stream_t *){NULL}, ERR) == code);
}

static void still_works(raftwright_node_t *node) {
    OK(add(node, "1"));
    CHECK(is(raftwright_reply_text(reply), "1"));
}

TEST(every_request_checks_its_node_and_options) {
    raftwright_node_t *node = single();
    all_fail(NULL, NULL, RAFTWRIGHT_MISUSE, "`node` is NULL");
    all_fail(node, &(raftwright_options_t){0}, RAFTWRIGHT_MISUSE, "`options->size` is 0");
    all_fail(node, &(raftwright_options_t){.size = -1}, RAFTWRIGHT_MISUSE, "`options->size`");
    all_fail(node, RAFTWRIGHT_OPTIONS(.consistency = 9, .tag = 1), RAFTWRIGHT_MISUSE,
             "consistency");
    REFUSED(raftwright_barrier(node, RAFTWRIGHT_OPTIONS(.token = 1), OUT), "cannot be fenced");
    REFUSED(raftwright_leave(node, RAFTWRIGHT_OPTIONS(.if_version = 1), OUT), "if_version");
    REFUSED(raftwright_publish(node, RAFTWRIGHT_OPTIONS(.since = 1), &pair, 1, OUT), "since");
    all_fail(node, RAFTWRIGHT_OPTIONS(.request_id = NO_BYTES), RAFTWRIGHT_MISUSE, "request_id");
    REFUSED(raftwright_publish(node, RAFTWRIGHT_OPTIONS(.request_id = K), &pair, 1, OUT),
            "request_id");
    REFUSED(raftwright_propose(node, RAFTWRIGHT_OPTIONS(.request_id = TEXT("")), TEXT("1"), OUT),
            "request ID");
    const raftwright_options_t *unbounded =
        RAFTWRIGHT_OPTIONS(.consistency = RAFTWRIGHT_STALE, .max_age_ms = 1);
    REFUSED(raftwright_barrier(node, unbounded, OUT), "RAFTWRIGHT_MAX_AGE");
    still_works(node);
}

TEST(a_later_header_works_until_it_uses_a_new_field) {
    raftwright_node_t *node = single();
    struct {
        raftwright_options_t known;
        uint64_t added;
    } later = {.known.size = sizeof later};
    OK(raftwright_barrier(node, &later.known, OUT));
    later.added = 1;
    REFUSED(raftwright_barrier(node, &later.known, OUT), "install a later one");
}

// A copy with no room after it, so that the sanitizer sees a read of a field that it lacks.
static void *as_released(const void *current, size_t size) {
    size_t *copy = memcpy(own(malloc(size), free), current, size);
    *copy = size;
    return copy;
}

TEST(structs_of_the_first_release_still_work) {
    const size_t machine_size = offsetof(raftwright_state_machine_t, digest),
                 options_size = offsetof(raftwright_options_t, since);
    CHECK(sizeof(void *) != 8 ||
          (machine_size == 88 && options_size == 56 && sizeof(raftwright_command_t) == 64));
    raftwright_state_machine_t machine = machine_of(new_counter());
    raftwright_node_t *node;
    OK(raftwright_node_start(SINGLE("data_dir", "n1"), as_released(&machine, machine_size), &node,
                             ERR));
    const raftwright_options_t *options = as_released(RAFTWRIGHT_OPTIONS(.tag = 7), options_size);
    OK(raftwright_propose(own_node(node), options, TEXT("1"), OUT));
    raftwright_completion_t done = completion(node);
    CHECK(done.tag == 7 && done.code == RAFTWRIGHT_OK);
    REFUSED(
        raftwright_barrier(node, as_released(RAFTWRIGHT_OPTIONS(.tag = 0), options_size + 1), OUT),
        "`options->size`");
}

TEST(every_request_answers_after_a_stop) {
    raftwright_node_t *nodes[] = {single(), single_kv()};
    const char *hosted_only = " propose query wait_until ";
    for (int is_kv = 0; is_kv < 2; is_kv++) {
        raftwright_node_t *node = nodes[is_kv];
        OK(raftwright_events(node, &stream, ERR));
        OK(raftwright_stop(node, NULL, OUT));
        while (!raftwright_next(node, NULL, stream, OUT)) {
        }
#define X(name, ...)                                                                             \
    {                                                                                            \
        const char *word = " " #name " ";                                                        \
        bool is_other_kind = is_kv ? !!strstr(hosted_only, word) : !!strstr(word, "kv_");        \
        raftwright_code_t code = is_other_kind ? RAFTWRIGHT_MISUSE : RAFTWRIGHT_STOPPED;         \
        if (strstr(" stop stopped status history metrics ", word)) code = RAFTWRIGHT_OK;         \
        raftwright_options_t options = {.size = sizeof options, .token = is(#name, "publish") }; \
        CHECK(raftwright_##name(node, &options, __VA_ARGS__ OUT) == code);                       \
        options.tag = 7;                                                                         \
        raftwright_code_t submitted = raftwright_##name(node, &options, __VA_ARGS__ OUT);        \
        CHECK((is_other_kind ? submitted : completion(node).code) == code);                      \
    }
        REQUESTS(X)
#undef X
        raftwright_stream_free(stream);
    }
}

UNSANITIZED(every_call_in_a_forked_child_is_refused) {
    three(NULL);
    raftwright_node_t *node = single(), *admin;
    OK(raftwright_events(node, &stream, ERR));
    OK(raftwright_admin_connect(raftwright_node_address(node), NULL, TIMEOUT_MS, &admin, ERR));
    own_node(admin);
    raftwright_config_t *config = SINGLE("data_dir", "child");
    pid_t child = fork();
    if (child == 0) {
        all_fail(node, NULL, RAFTWRIGHT_FORKED, "fork");
        all_fail(admin, RAFTWRIGHT_OPTIONS(.tag = 1), RAFTWRIGHT_FORKED, "fork");
        FAILS(raftwright_node_poll(node, 0, &(raftwright_completion_t){0}, 1, &(size_t){0}, ERR),
              FORKED, "fork");
        FAILS(raftwright_node_token(node, &(uint64_t){0}, ERR), FORKED, "fork");
        FAILS(raftwright_cluster_ready(cluster, ERR), FORKED, "fork");
        FAILS(raftwright_kv_start(config, &admin, ERR), FORKED, "fork");
        FAILS(raftwright_offline_inspect("n1", OUT), FORKED, "fork");
        raftwright_stream_free(stream);
        raftwright_cluster_free(cluster);
        CHECK(raftwright_node_free(node) == RAFTWRIGHT_FORKED);
        exit(7);
    }
    CHECK(exit_status(child) == 7);
    raftwright_stream_free(stream);
    still_works(node);
    still_works(n[0]);
}

TEST(requests_check_their_own_arguments) {
    raftwright_node_t *node = single();
    REFUSED(raftwright_propose(node, NULL, NO_BYTES, OUT), "`command` is NULL");
    REFUSED(raftwright_propose(node, NULL, raftwright_bytes("1", -1), OUT), "negative");
    REFUSED(raftwright_query(node, NULL, NO_BYTES, OUT), "`query`");
    REFUSED(raftwright_plan(node, NULL, NULL, 1, OUT), "`steps`");
    REFUSED(raftwright_change(node, NULL, &step, -1, OUT), "negative");
    REFUSED(raftwright_change(node, NULL, &(raftwright_step_t){0, "n1"}, 1, OUT), "action` is 0");
    REFUSED(raftwright_change(node, NULL, &(raftwright_step_t){RAFTWRIGHT_ADD, NULL}, 1, OUT),
            "subject");
    REFUSED(raftwright_scale(node, NULL, NULL, OUT), "`voters`");
    FAILS(raftwright_scale(node, NULL, "many", OUT), INVALID_CONFIG, "many");
    REFUSED(raftwright_set_policy(node, NULL, NULL, 1, OUT), "`pairs`");
    REFUSED(raftwright_set_policy(node, NULL, &(raftwright_pair_t){"voters", NULL}, 1, OUT),
            "value");
    FAILS(raftwright_set_policy(node, NULL, &(raftwright_pair_t){"votres", "3"}, 1, OUT),
          INVALID_CONFIG, "voters");
    REFUSED(raftwright_transfer(node, NULL, NOT_UTF8, OUT), "UTF-8");
    REFUSED(raftwright_publish(node, NULL, NULL, 1, OUT), "`pairs`");
    REFUSED(raftwright_publish(node, NULL, &(raftwright_pair_t){NULL, "v"}, 1, OUT), "key");
    FAILS(raftwright_publish(node, NULL, &pair, 1, OUT), NOT_LEADER, "token");
    REFUSED(raftwright_heal(node, NULL, NULL, OUT), "`from`");
    REFUSED(raftwright_drain(node, NULL, NULL, OUT), "`member`");
    REFUSED(raftwright_undo_drain(node, NULL, NULL, OUT), "`member`");
    REFUSED(raftwright_backup(node, NULL, NULL, OUT), "`path`");
    REFUSED(raftwright_request(node, NULL, NULL, OUT), "`json`");
    REFUSED(raftwright_request(node, RAFTWRIGHT_OPTIONS(.tag = 1), "\"dance\"", OUT), "dance");
    REFUSED(raftwright_request(node, RAFTWRIGHT_OPTIONS(.token = 1), "\"status\"", OUT), "fenced");
    CHECK(!raftwright_request_is_write(NULL) && !raftwright_request_is_write("{"));
    REFUSED(raftwright_next(node, NULL, NULL, OUT), "`stream`");
    REFUSED(raftwright_try_next(NULL, OUT), "`stream`");

    raftwright_proposal_t two[] = {{.tag = 1, .len = 1}, {.len = 1}};
    const uint8_t *data = (const uint8_t *)"55";
    REFUSED(raftwright_propose_many(NULL, two, 1, data, ERR), "`node`");
    REFUSED(raftwright_propose_many(node, NULL, 1, data, ERR), "`proposals`");
    REFUSED(raftwright_propose_many(node, two, 1, NULL, ERR), "`data`");
    REFUSED(raftwright_propose_many(node, two, 2, data, ERR), "`proposals[1].tag`");
    two[1] = (raftwright_proposal_t){.tag = 2, .len = -1};
    REFUSED(raftwright_propose_many(node, two, 2, data, ERR), "negative");
    OK(raftwright_propose_many(node, NULL, 0, NULL, ERR));
    REFUSED(raftwright_propose_many_with(node, RAFTWRIGHT_OPTIONS(.tag = 1), two, 1, data, ERR),
            "`options->tag`");
    REFUSED(
        raftwright_propose_many_with(node, RAFTWRIGHT_OPTIONS(.request_id = K), two, 1, data, ERR),
        "one command");
    still_works(node);
}

TEST(the_store_checks_its_arguments) {
    raftwright_node_t *node = single_kv();
#define BAD_WRITE(field, value, words)                                \
    {                                                                 \
        raftwright_kv_write_t write = good_write;                     \
        write.field = value;                                          \
        REFUSED(raftwright_kv_write(node, NULL, &write, OUT), words); \
    }
    REFUSED(raftwright_kv_write(node, NULL, NULL, OUT), "`write`");
    BAD_WRITE(size, 8, "`write->size`");
    BAD_WRITE(operation, 0, "`write->operation`");
    BAD_WRITE(conditions, 16, "`write->conditions`");
    BAD_WRITE(key, NO_BYTES, "`write->key`");
    BAD_WRITE(key, TEXT(""), "empty");
    BAD_WRITE(value, NO_BYTES, "`write->value`");
    BAD_WRITE(previous, NO_BYTES, "`write->previous`");
    BAD_WRITE(lock, NO_BYTES, "`write->lock`");
    BAD_WRITE(revision, 3, "IF_REVISION");
    BAD_WRITE(previous, K, "IF_VALUE");
    BAD_WRITE(fence, 3, "IF_HOLDING");
    REFUSED(raftwright_kv_put(node, NULL, NO_BYTES, K, OUT), "`key`");
    REFUSED(raftwright_kv_put(node, NULL, K, NO_BYTES, OUT), "`value`");
    FAILS(raftwright_kv_put(node, RAFTWRIGHT_OPTIONS(.token = 999), K, K, OUT), NOT_LEADER, "999");
    REFUSED(raftwright_kv_get(node, NULL, NO_BYTES, OUT), "`key`");
    REFUSED(raftwright_kv_scan(node, NULL, NO_BYTES, K, 0, OUT), "`prefix`");
    REFUSED(raftwright_kv_scan(node, NULL, K, NO_BYTES, 0, OUT), "`after`");
    FAILS(raftwright_kv_scan(node, NULL, K, K, -1, OUT), TOO_LARGE, "limit");
    REFUSED(raftwright_kv_acquire(node, NULL, NO_BYTES, K, 1, 0, OUT), "`name`");
    REFUSED(raftwright_kv_acquire(node, NULL, K, NO_BYTES, 1, 0, OUT), "`owner`");
    REFUSED(raftwright_kv_renew(node, NULL, NO_BYTES, 1, 1, OUT), "`name`");
    REFUSED(raftwright_kv_release(node, NULL, NO_BYTES, 1, OUT), "`name`");
    REFUSED(raftwright_kv_holder(node, NULL, NO_BYTES, OUT), "`name`");
    REFUSED(raftwright_kv_watch(node, NULL, NO_BYTES, &stream, ERR), "`prefix`");
    REFUSED(raftwright_kv_watch(node, NULL, K, NULL, ERR), "`stream`");
    REFUSED(raftwright_kv_watch(node, RAFTWRIGHT_OPTIONS(.tag = 1), K, &stream, ERR), "tag");
    OK(raftwright_kv_scan(node, NULL, TEXT(""), TEXT(""), 0, OUT));
    CHECK(!stream && raftwright_reply_kv(reply)->entry_count == 0);
}

TEST(transactions_and_kept_locks_check_their_arguments) {
    raftwright_node_t *node = single_kv();
#define BAD_CONDITION(words, ...)                                                            \
    REFUSED(raftwright_kv_transact(node, NULL, &(raftwright_kv_condition_t){__VA_ARGS__}, 1, \
                                   &good_write, 1, OUT),                                     \
            words)
    BAD_CONDITION("in `conditions[0]`, `kind` is 0", .key = K);
    BAD_CONDITION("`key`", .kind = RAFTWRIGHT_KV_IF_EXISTS, .key = NO_BYTES);
    BAD_CONDITION("`value`", .kind = RAFTWRIGHT_KV_IF_VALUE, .key = K, .value = NO_BYTES);
    BAD_CONDITION("use `value`", .kind = RAFTWRIGHT_KV_IF_EXISTS, .key = K, .value = K);
    BAD_CONDITION("use `revision`", .kind = RAFTWRIGHT_KV_IF_EXISTS, .key = K, .revision = 1);
    BAD_CONDITION("use `fence`", .kind = RAFTWRIGHT_KV_IF_EXISTS, .key = K, .fence = 1);
    REFUSED(raftwright_kv_transact(node, NULL, NULL, 1, &good_write, 1, OUT), "`conditions`");
    REFUSED(raftwright_kv_transact(node, NULL, NULL, 0, NULL, 1, OUT), "`writes`");
    raftwright_kv_write_t two[] = {good_write, {0}};
    REFUSED(raftwright_kv_transact(node, NULL, NULL, 0, two, 2, OUT), "`(writes + 1)->size`");
    two[1].size = sizeof two[1];
    REFUSED(raftwright_kv_transact(node, NULL, NULL, 0, two, 2, OUT), "in `writes[1]`");
    REFUSED(raftwright_kv_transact(node, NULL, NULL, 0, two, -1, OUT), "negative");

    REFUSED(raftwright_kv_locks(node, NULL, NO_BYTES, K, 0, OUT), "`prefix`");
    REFUSED(raftwright_kv_hold(node, NULL, NO_BYTES, K, 1, 0, OUT), "`name`");
    REFUSED(raftwright_kv_hold(node, RAFTWRIGHT_OPTIONS(.token = 1), K, K, 1, 0, OUT), "fenced");
    REFUSED(raftwright_kv_keep(node, NULL, NO_BYTES, 1, 1, OUT), "`name`");
    REFUSED(raftwright_kv_lost(node, NULL, K, 1, OUT), "does not keep");
    REFUSED(raftwright_kv_is_held(NULL, K, 1, NULL, NULL, ERR), "`node`");
    REFUSED(raftwright_kv_is_held(node, NO_BYTES, 1, NULL, NULL, ERR), "`name`");
    CHECK(KV(raftwright_kv_get(node, NULL, K, OUT))->outcome == RAFTWRIGHT_KV_ABSENT);
}

TEST(a_client_checks_its_arguments) {
    raftwright_node_t *node = single(), *client = NULL;
    const char *address = raftwright_node_address(node);
    REFUSED(raftwright_client_connect(NULL, NULL, 0, &client, ERR), "`addresses`");
    REFUSED(raftwright_client_new(address, NULL, 0, NULL, ERR), "`node`");
    FAILS(raftwright_client_new("", NULL, 0, &client, ERR), INVALID_CONFIG, "address");
    REFUSED(raftwright_cluster_client(NULL, &client, ERR), "`cluster`");
    CHECK(!client);
    const char *nobody = free_address();
    OK(raftwright_client_new(format("%s,%s", nobody, address), NULL, TIMEOUT_MS, &client, ERR));
    CHECK(is(raftwright_node_address(own_node(client)), nobody));
    OK(raftwright_ready(client, NULL, OUT));
    REFUSED(raftwright_stopped(client, NULL, OUT), "is a client");
    REFUSED(raftwright_node_token(client, &(uint64_t){0}, ERR), "is a client");
    REFUSED(raftwright_barrier(client, RAFTWRIGHT_OPTIONS(.consistency = RAFTWRIGHT_STALE), OUT),
            "is a client");
    still_works(client);
}

TEST(a_handle_checks_its_arguments) {
    raftwright_node_t *node = single(), *admin = NULL;
    raftwright_completion_t done;
    uint64_t number;
    size_t count;
    int descriptor;
    REFUSED(raftwright_node_token(NULL, &number, ERR), "`node`");
    REFUSED(raftwright_node_token(node, NULL, ERR), "`token`");
    REFUSED(raftwright_node_age(NULL, &number, ERR), "`node`");
    REFUSED(raftwright_node_age(node, NULL, ERR), "`age_ms`");
    REFUSED(raftwright_node_reload_credentials(NULL, ERR), "`node`");
    REFUSED(raftwright_node_descriptor(NULL, &descriptor, ERR), "`node`");
    REFUSED(raftwright_node_descriptor(node, NULL, ERR), "`descriptor`");
    REFUSED(raftwright_node_poll(NULL, 0, &done, 1, &count, ERR), "`node`");
    REFUSED(raftwright_node_poll(node, 0, NULL, 1, &count, ERR), "`completions`");
    REFUSED(raftwright_node_poll(node, 0, &done, 0, &count, ERR), "`capacity`");
    REFUSED(raftwright_node_poll(node, 0, &done, 1, NULL, ERR), "`count`");
    REFUSED(raftwright_node_cancel(NULL, 1, NULL, ERR), "`node`");
    REFUSED(raftwright_node_progress(NULL, 1, OUT), "`node`");
    REFUSED(raftwright_node_may_wait(NULL, ERR), "`node`");
    REFUSED(raftwright_events(NULL, &stream, ERR), "`node`");
    REFUSED(raftwright_events(node, NULL, ERR), "`stream`");
    CHECK(!raftwright_node_address(NULL));

    const char *address = raftwright_node_address(node);
    REFUSED(raftwright_admin_connect(NULL, NULL, 0, &admin, ERR), "`address`");
    REFUSED(raftwright_admin_connect(address, NULL, 0, NULL, ERR), "`node`");
    FAILS(raftwright_admin_connect(free_address(), NULL, 0, &admin, ERR), UNREACHABLE, "127.0.0.1");
    REFUSED(raftwright_admin_new(NULL, NULL, 0, &admin, ERR), "`address`");
    REFUSED(raftwright_admin_new(address, NULL, 0, NULL, ERR), "`node`");
    CHECK(!admin);
    OK(raftwright_admin_new(free_address(), NULL, 0, &admin, ERR));
    FAILS(raftwright_status(own_node(admin), NULL, OUT), UNREACHABLE, "127.0.0.1");
    OK(raftwright_admin_connect(address, NULL, TIMEOUT_MS, &admin, ERR));
    REFUSED(add(own_node(admin), "1"), "admin client");
    REFUSED(raftwright_stop(admin, NULL, OUT), "admin client");
    REFUSED(raftwright_events(admin, &stream, ERR), "admin client");
    still_works(node);
}

static int releases;

static void count_release(uintptr_t user) { releases += user; }

TEST(a_config_and_a_start_check_their_arguments) {
    raftwright_config_t *config = SINGLE("data_dir", "n1");
    REFUSED(raftwright_config_set(NULL, "name", "n", ERR), "`config`");
    REFUSED(raftwright_config_set(config, NULL, "n", ERR), "`key`");
    REFUSED(raftwright_config_set(config, "name", NULL, ERR), "`value`");
    REFUSED(raftwright_config_set(config, "name", NOT_UTF8, ERR), "UTF-8");
    FAILS(raftwright_config_set(config, "expcet", "3", ERR), INVALID_CONFIG, "expect");
    REFUSED(raftwright_config_tag(NULL, "k", "v", ERR), "`config`");
    REFUSED(raftwright_config_tag(config, NULL, "v", ERR), "`key`");
    REFUSED(raftwright_config_tag(config, "k", NULL, ERR), "`value`");
    REFUSED(raftwright_config_file(NULL, "f", ERR), "`config`");
    REFUSED(raftwright_config_file(config, NULL, ERR), "`path`");
    REFUSED(raftwright_config_text(NULL, "", ERR), "`config`");
    REFUSED(raftwright_config_text(config, NULL, ERR), "`text`");
    REFUSED(raftwright_config_environment(NULL, ERR), "`config`");
    REFUSED(raftwright_config_claim(NULL, "k", ERR), "`config`");
    REFUSED(raftwright_config_claim(config, NULL, ERR), "`key`");
    REFUSED(raftwright_config_claimed(NULL, "k", OUT), "`config`");
    REFUSED(raftwright_config_claimed(config, NULL, OUT), "`key`");
    REFUSED(raftwright_config_validate(NULL, ERR), "`config`");

    raftwright_logger_t logger = {.size = sizeof logger, .user = 1, .release = count_release};
    REFUSED(raftwright_config_logger(config, NULL, ERR), "`logger`");
    REFUSED(raftwright_config_logger(config, &logger, ERR), "`logger->level`");
    logger.level = RAFTWRIGHT_LOG_INFO;
    REFUSED(raftwright_config_logger(NULL, &logger, ERR), "`config`");
    CHECK(releases == 2);
    OK(raftwright_config_validate(config, ERR));

    // Each counter checks at the end that it was released once.
    raftwright_node_t *node = NULL;
    raftwright_state_machine_t machine = {0};
#define BAD_START(config, node, change, words)    \
    (machine = machine_of(new_counter()), change, \
     REFUSED(raftwright_node_start(config, &machine, node, ERR), words))
    REFUSED(raftwright_node_start(config, NULL, &node, ERR), "`machine`");
    REFUSED(raftwright_node_start(config, &machine, &node, ERR), "`machine->size`");
    BAD_START(NULL, &node, (void)0, "`config`");
    BAD_START(config, NULL, (void)0, "`node`");
    BAD_START(config, &node, machine.apply = NULL, "`machine->apply`");
    BAD_START(config, &node, machine.snapshot = NULL, "`machine->snapshot`");
    BAD_START(config, &node, machine.restore = NULL, "`machine->restore`");
    BAD_START(config, &node, machine.capture_digest = with_capture(machine).capture,
              "`machine->digest`");
    REFUSED(raftwright_kv_start(NULL, &node, ERR), "`config`");
    REFUSED(raftwright_kv_start(config, NULL, ERR), "`node`");
    CHECK(!node && access("n1", F_OK) != 0);

    machine = machine_of(new_counter());
    machine.query = NULL;
    REFUSED(total(own_node(start(config, machine))), "no `query`");
}

static int wrong_call;

// Returns true all the same, which must not hide the error.
static bool use_context_wrongly(const char *callback, raftwright_context_t *context) {
    size_t count = 1;
    uint8_t byte;
    if (!is(callback, "query")) return true;
    switch (wrong_call) {
    case 0: REFUSED(raftwright_context_output(context, NO_BYTES, ERR), "`output`"); break;
    case 1: REFUSED(raftwright_context_outputs(context, NULL, &count, 1, ERR), "`data`"); break;
    case 2: REFUSED(raftwright_context_outputs(context, &byte, NULL, 1, ERR), "`lengths`"); break;
    case 3: REFUSED(raftwright_context_write(context, K, ERR), "only `snapshot`"); break;
    case 4:
        REFUSED(raftwright_context_read(context, &byte, 1, &count, ERR), "only `restore`");
        break;
    case 5: CHECK(!raftwright_context_fail(context, NULL)); break;
    case 6: OK(raftwright_context_outputs(context, (const uint8_t *)"1", &count, 1, ERR)); break;
    }
    return true;
}

TEST(a_context_checks_its_arguments) {
    REFUSED(raftwright_context_output(NULL, K, ERR), "`context`");
    REFUSED(raftwright_context_outputs(NULL, NULL, NULL, 0, ERR), "`context`");
    REFUSED(raftwright_context_refuse(NULL, "no", ERR), "`context`");
    REFUSED(raftwright_context_write(NULL, K, ERR), "`context`");
    REFUSED(raftwright_context_read(NULL, NULL, 0, NULL, ERR), "`context`");
    CHECK(!raftwright_context_fail(NULL, "no context") && !raftwright_context_halted(NULL));
    counter_t *counter = new_counter();
    counter->hook = use_context_wrongly;
    raftwright_node_t *node = own_node(start(SINGLE("data_dir", "n1"), machine_of(counter)));
    for (; wrong_call < 7; wrong_call++) {
        raftwright_error_t *failure;
        CHECK(raftwright_query(node, NULL, K, NULL, &failure) == RAFTWRIGHT_STATE_MACHINE);
        raftwright_error_free(failure);
    }
    still_works(node);
}

static bool read_badly(uintptr_t fails, uint8_t *buffer, size_t capacity, size_t *count) {
    (void)buffer;
    *count = capacity + 1;
    return !fails;
}

TEST(offline_calls_check_their_arguments) {
    REFUSED(raftwright_offline_inspect(NULL, OUT), "`data_dir`");
    REFUSED(raftwright_offline_vouch(NULL, OUT), "`data_dir`");
    REFUSED(raftwright_offline_mark_restored(NULL, OUT), "`data_dir`");
    REFUSED(raftwright_offline_skip(NULL, "1.0@1", false, OUT), "`data_dir`");
    REFUSED(raftwright_offline_skip("n1", NULL, false, OUT), "`position`");
    REFUSED(raftwright_offline_skip("n1", "soon", false, OUT), "soon");
    REFUSED(raftwright_offline_reset(NULL, OUT), "`data_dir`");
    REFUSED(raftwright_offline_plan_recovery(NULL, NULL, OUT), "`data_dir`");
    REFUSED(raftwright_offline_recover(NULL, NULL, OUT), "`data_dir`");
    REFUSED(raftwright_offline_backup(NULL, "backup", OUT), "`data_dir`");
    REFUSED(raftwright_offline_backup("n1", NULL, OUT), "`path`");
    REFUSED(raftwright_offline_inspect_backup(NULL, OUT), "`path`");
    REFUSED(raftwright_offline_restore(NULL, "backup", OUT), "`data_dir`");
    REFUSED(raftwright_offline_restore("n1", NULL, OUT), "`backup`");
    REFUSED(raftwright_offline_import(NULL, read_badly, 0, OUT), "`data_dir`");
    REFUSED(raftwright_offline_import("n1", NULL, 0, OUT), "`read`");
    FAILS(raftwright_offline_import("n1", read_badly, 0, OUT), INVALID_CONFIG,
          "above the capacity");
    FAILS(raftwright_offline_import("n1", read_badly, 1, OUT), INVALID_CONFIG, "returned false");
    CHECK(access("n1", F_OK) != 0);
}

static bool make_two(uintptr_t user, size_t number, raftwright_state_machine_t *machine) {
    (void)user;
    if (number < 2) *machine = machine_of(new_counter());
    return number < 2;
}

TEST(a_cluster_checks_its_arguments) {
    raftwright_factory_t factory = {.size = sizeof factory, .user = 1, .release = count_release};
    REFUSED(raftwright_cluster_start(1, NULL, NULL, NULL, ERR), "`cluster`");
    REFUSED(raftwright_cluster_start(-1, NULL, NULL, &cluster, ERR), "`size`");
    FAILS(raftwright_cluster_start(0, NULL, NULL, &cluster, ERR), INVALID_CONFIG, "at least one");
    REFUSED(raftwright_cluster_start(1, NULL, &factory, &cluster, ERR), "`factory->make`");
    factory.make = make_two;
    FAILS(raftwright_cluster_start(3, NULL, &factory, &cluster, ERR), STATE_MACHINE, "for node 2");
    CHECK(!cluster && releases == 2);

    three(NULL);
    raftwright_node_t *node;
    size_t number;
#define BAD_PLACE(call, ...)                          \
    REFUSED(call(NULL, 0, __VA_ARGS__), "`cluster`"); \
    REFUSED(call(cluster, 3, __VA_ARGS__), "no node 3")
    BAD_PLACE(raftwright_cluster_node, &node, ERR);
    BAD_PLACE(raftwright_cluster_admin, &node, ERR);
    BAD_PLACE(raftwright_cluster_address, OUT);
    BAD_PLACE(raftwright_cluster_data_dir, OUT);
    BAD_PLACE(raftwright_cluster_stop, ERR);
    BAD_PLACE(raftwright_cluster_restart, ERR);
    REFUSED(raftwright_cluster_node(cluster, 0, NULL, ERR), "`node`");
    REFUSED(raftwright_cluster_admin(cluster, 0, NULL, ERR), "`node`");
    REFUSED(raftwright_cluster_size(NULL, &number, ERR), "`cluster`");
    REFUSED(raftwright_cluster_size(cluster, NULL, ERR), "`size`");
    REFUSED(raftwright_cluster_leader(NULL, &number, ERR), "`cluster`");
    REFUSED(raftwright_cluster_leader(cluster, NULL, ERR), "`number`");
    REFUSED(raftwright_cluster_add(NULL, &number, ERR), "`cluster`");
    REFUSED(raftwright_cluster_add(cluster, NULL, ERR), "`number`");
    REFUSED(raftwright_cluster_ready(NULL, ERR), "`cluster`");

    CHECK(!raftwright_cluster_add(cluster, &number, ERR) && number == 3);
    CHECK(!raftwright_cluster_size(cluster, &number, ERR) && number == 4);
    OK(raftwright_cluster_leader(cluster, &number, ERR));
    OK(raftwright_cluster_stop(cluster, number, ERR));
    FAILS(raftwright_cluster_node(cluster, number, &node, ERR), STOPPED, "restart it");
}

TEST(a_layout_checks_its_arguments) {
    raftwright_layout_t *layout = NULL;
    REFUSED(raftwright_layout_new(1, NULL, ERR), "`layout`");
    FAILS(raftwright_layout_new(0, &layout, ERR), INVALID_CONFIG, "at least one");
    FAILS(raftwright_layout_new(-1, &layout, ERR), INVALID_CONFIG, "at most");
    REFUSED(raftwright_layout_add(NULL, ERR), "`layout`");
    REFUSED(raftwright_layout_nodes(NULL, OUT), "`layout`");
    OK(raftwright_layout_new(2, &layout, ERR));
    OK(raftwright_layout_add(layout, ERR));
    OK(raftwright_layout_nodes(layout, OUT));
    CHECK(strstr(strstr(raftwright_reply_json(reply), "\"name\":\"n3\""), "\"expect\":2"));
    raftwright_layout_free(layout), raftwright_layout_free(NULL);

    size_t number;
    REFUSED(raftwright_find_leader(NULL, &number, ERR), "`statuses`");
    REFUSED(raftwright_find_leader("7", &number, ERR), "`statuses`");
    REFUSED(raftwright_find_leader("[]", NULL, ERR), "`number`");
    FAILS(raftwright_find_leader("[null]", &number, ERR), NO_LEADER, "0 running");
    status(single());
    OK(raftwright_find_leader(format("[null,%s]", raftwright_reply_json(reply)), &number, ERR));
    CHECK(number == 1);
}

TEST(accessors_take_null_and_the_wrong_kind) {
    CHECK(raftwright_abi_version() == RAFTWRIGHT_ABI_VERSION && strchr(raftwright_version(), '.'));
    CHECK(is(raftwright_code_name(-1), "unknown") && !raftwright_code_is_identity(-1));
    CHECK(raftwright_error_code(NULL) == RAFTWRIGHT_OK && is(raftwright_error_message(NULL), ""));
    OK(raftwright_keygen(NULL, NULL));
    OK(raftwright_keygen(OUT));
    CHECK(is(raftwright_reply_json(reply), "null") &&
          raftwright_reply_text(reply) == raftwright_reply_text(reply));
    CHECK(!raftwright_reply_bytes(NULL).data && !raftwright_reply_text(NULL) &&
          !raftwright_reply_json(NULL));
    for (int i = 0; i < 2; i++) {
        const raftwright_reply_t *other = i ? reply : NULL;
        CHECK(raftwright_reply_age_ms(other) == RAFTWRIGHT_FOREVER);
        CHECK(raftwright_reply_generation(other) == 0);
        CHECK(!raftwright_reply_status(other) && !raftwright_reply_membership(other));
        CHECK(!raftwright_reply_plan(other) && !raftwright_reply_progress(other));
        CHECK(!raftwright_reply_policy(other) && !raftwright_reply_history(other));
        CHECK(!raftwright_reply_published(other) && !raftwright_reply_event(other));
        CHECK(!raftwright_reply_kv(other) && !raftwright_reply_inspection(other));
        CHECK(!raftwright_reply_snapshot(other));
    }
    raftwright_config_free(raftwright_config_new());
    raftwright_config_free(NULL), raftwright_error_free(NULL), raftwright_reply_free(NULL);
    raftwright_stream_free(NULL), raftwright_cluster_free(NULL);
    OK(raftwright_node_free(NULL));
}
