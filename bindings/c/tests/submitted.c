// The descriptor, tags, cancelling, streams and progress.
#include "rig.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>

#define TAG(number) RAFTWRIGHT_OPTIONS(.tag = number)

static bool cancel(raftwright_node_t *node, uint64_t tag) {
    bool cancelled;
    OK(raftwright_node_cancel(node, tag, &cancelled, ERR));
    return cancelled;
}

TEST(an_edge_triggered_loop_misses_nothing) {
    enum { WRITES = 5000, BATCH = 7 };
    for (int in_poll = 0; in_poll < 2; in_poll++) {
        raftwright_state_machine_t machine = machine_of(new_counter());
        machine.callbacks_in_poll = in_poll;
        raftwright_node_t *node =
            own_node(start(SINGLE("data_dir", format("n%d", in_poll)), machine));
        int descriptor, loop = epoll_create1(0), sent = 0, done = 0;
        OK(raftwright_node_descriptor(node, &descriptor, ERR));
        CHECK(fcntl(descriptor, F_GETFD) & FD_CLOEXEC);
        struct epoll_event event = {.events = EPOLLIN | EPOLLET};
        CHECK(!epoll_ctl(loop, EPOLL_CTL_ADD, descriptor, &event));
        while (done < WRITES) {
            while (sent < WRITES && sent < done + 100) {
                sent++;
                OK((sent % 50 ? raftwright_propose : raftwright_query)(node, TAG(sent), TEXT("1"),
                                                                       OUT));
            }
            CHECK(epoll_wait(loop, &event, 1, TIMEOUT_MS) == 1);
            raftwright_completion_t batch[BATCH];
            for (size_t count = BATCH; count == BATCH; done += count) {
                OK(raftwright_node_poll(node, 0, batch, BATCH, &count, ERR));
                for (size_t i = 0; i < count; i++) OK(batch[i].code);
            }
        }
        CHECK(in_poll || poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, 0) == 0);
        CHECK(!total(node) && atoi(raftwright_reply_text(reply)) == WRITES - WRITES / 50);
    }
}

static void *write_both_ways(void *node) {
    for (int i = 0; i < 100; i++) {
        uint64_t tag = (uint64_t)gettid() << 32 | i;
        OK(raftwright_propose(node, TAG(tag), TEXT("1"), NULL, NULL));
        OK(raftwright_propose(node, NULL, TEXT("1"), NULL, NULL));
        OK(raftwright_query(node, NULL, TEXT(""), NULL, NULL));
    }
    return NULL;
}

TEST(threads_share_a_node) {
    for (int in_poll = 0; in_poll < 2; in_poll++) {
        raftwright_state_machine_t machine = machine_of(new_counter());
        machine.callbacks_in_poll = in_poll;
        raftwright_config_t *config =
            SINGLE("data_dir", format("n%d", in_poll), "snapshot_every", "50");
        raftwright_node_t *node = own_node(start(config, machine));
        pthread_t threads[4];
        for (int i = 0; i < 4; i++)
            CHECK(!pthread_create(&threads[i], NULL, write_both_ways, node));
        for (int i = 0; i < 400; i++) OK(completion(node).code);
        for (int i = 0; i < 4; i++) CHECK(!pthread_join(threads[i], NULL));
        CHECK(!total(node) && is(raftwright_reply_text(reply), "800"));
    }
}

TEST(a_cancelled_request_frees_its_tag_and_never_completes) {
    raftwright_node_t *node = single_kv();
    OK(raftwright_kv_acquire(node, NULL, TEXT("lock"), TEXT(""), TIMEOUT_MS, 0, OUT));
    uint64_t fence = raftwright_reply_kv(reply)->fence;
    OK(raftwright_stopped(node, TAG(1), OUT));
    FAILS(raftwright_barrier(node, TAG(1), OUT), MISUSE, "tag 1");
    CHECK(cancel(node, 1) && !cancel(node, 1));

    OK(raftwright_kv_acquire(node, TAG(1), TEXT("lock"), TEXT(""), TIMEOUT_MS, RAFTWRIGHT_FOREVER,
                             OUT));
    CHECK(cancel(node, 1));
    OK(raftwright_kv_release(node, NULL, TEXT("lock"), fence, OUT));
    OK(raftwright_status(node, TAG(2), OUT));
    CHECK(!cancel(node, 2));
    raftwright_completion_t done = completion(node);
    CHECK(done.tag == 2 && strstr(raftwright_reply_json(done.reply), "\"name\":\"n1\""));
    OK(raftwright_kv_holder(node, NULL, TEXT("lock"), OUT));
    CHECK(raftwright_reply_kv(reply)->outcome == RAFTWRIGHT_KV_ABSENT);

    // Freeing the node must free this too.
    OK(raftwright_stopped(node, TAG(3), OUT));
}

TEST(a_stream_can_be_read_without_waiting) {
    raftwright_node_t *node = single_kv();
    raftwright_stream_t *watch;
    OK(raftwright_kv_watch(node, NULL, TEXT(""), &watch, ERR));
    OK(raftwright_next(node, NULL, watch, OUT));
    OK(raftwright_try_next(watch, OUT));
    CHECK(!reply);
    OK(raftwright_kv_put(node, NULL, TEXT("k"), TEXT("v"), OUT));
    do OK(raftwright_try_next(watch, OUT));
    while (!reply);
    CHECK(raftwright_reply_kv(reply)->event == RAFTWRIGHT_KV_EVENT_PUT);

    OK(raftwright_next(node, TAG(1), watch, OUT));
    FAILS(raftwright_try_next(watch, OUT), MISUSE, "has not ended");
    OK(raftwright_kv_put(node, NULL, TEXT("k"), TEXT("w"), OUT));
    CHECK(completion(node).tag == 1);
    raftwright_stream_free(watch);
}

TEST(a_stream_loses_nothing_to_a_timeout_or_a_cancel) {
    raftwright_node_t *node = single_kv();
    raftwright_stream_t *watch;
    OK(raftwright_kv_watch(node, NULL, TEXT(""), &watch, ERR));
    OK(raftwright_next(node, NULL, watch, OUT));
    FAILS(raftwright_next(node, RAFTWRIGHT_OPTIONS(.timeout_ms = 10), watch, OUT), TIMEOUT,
          "deadline");
    OK(raftwright_next(node, TAG(1), watch, OUT));
    FAILS(raftwright_next(node, TAG(2), watch, OUT), MISUSE, "has not ended");
    OK(raftwright_kv_put(node, NULL, TEXT("k"), raftwright_bytes("a\0b", 3), OUT));
    CHECK(cancel(node, 1));

    OK(raftwright_next(node, TAG(2), watch, OUT));
    raftwright_completion_t done = completion(node);
    CHECK(done.tag == 2 && done.bytes.len == 3 && !memcmp(done.bytes.data, "a\0b", 3));
    CHECK(raftwright_reply_kv(done.reply)->entries[0].ttl_ms == RAFTWRIGHT_FOREVER);

    OK(raftwright_next(node, TAG(2), watch, OUT));
    raftwright_stream_free(watch);
    done = completion(node);
    CHECK(done.code == RAFTWRIGHT_STOPPED && !done.reply &&
          strstr((const char *)done.bytes.data, "closed"));
}

static bool has_progress(raftwright_node_t *node, uint64_t tag) {
    OK(raftwright_node_progress(node, tag, OUT));
    return raftwright_reply_progress(reply) && *raftwright_reply_progress(reply)->step;
}

TEST(a_change_shows_its_progress_on_a_node_and_on_an_admin_client) {
    // The newcomer's probation outlasts the test, so each change waits until its deadline.
    raftwright_config_t *config = SINGLE("data_dir", "n1", "voters", "manual", "stable_for", "1h");
    raftwright_node_t *askers[2] = {own_node(start(config, machine_of(new_counter())))};
    OK(raftwright_admin_connect(raftwright_node_address(askers[0]), NULL, TIMEOUT_MS, &askers[1],
                                ERR));
    own_node(askers[1]);
    config = CONFIG("name", "n2", "data_dir", "n2", "listen", free_address(), "seeds",
                    raftwright_node_address(askers[0]));
    own_node(start(config, machine_of(new_counter())));
    for (int i = 0; i < 2; i++) {
        raftwright_step_t step = {RAFTWRIGHT_PROMOTE, "n2"};
        OK(raftwright_change(askers[i],
                             RAFTWRIGHT_OPTIONS(.tag = 1, .timeout_ms = 3000, .force = true), &step,
                             1, OUT));
        EVENTUALLY(has_progress(askers[i], 1));
        CHECK(completion(askers[i]).code == RAFTWRIGHT_NOT_CAUGHT_UP &&
              !has_progress(askers[i], 1));
    }
    OK(raftwright_scale(askers[1], NULL, "1", OUT));
    OK(raftwright_plan(askers[1], NULL, &(raftwright_step_t){RAFTWRIGHT_REMOVE, "n1"}, 1, OUT));
    const raftwright_plan_t *plan = raftwright_reply_plan(reply);
    CHECK(plan->refusal && *plan->refusal_message && is(plan->voters_before.items[0], "n1"));
    CHECK(strstr(raftwright_reply_text(reply), "n1") &&
          strstr(raftwright_reply_json(reply), "\"refusal\":{"));
}

static void publish(raftwright_node_t *admin, uint64_t tag, const char *key, const char *value) {
    OK(raftwright_publish(admin, TAG(tag), &(raftwright_pair_t){key, value}, 1, OUT));
}

static raftwright_node_t *connect_to(raftwright_node_t *node) {
    raftwright_node_t *admin;
    OK(raftwright_admin_connect(raftwright_node_address(node), NULL, TIMEOUT_MS, &admin, ERR));
    return admin;
}

TEST(an_admin_client_keeps_the_order_of_its_writes) {
    raftwright_node_t *admin = own_node(connect_to(single()));
    for (int i = 1; i <= 50; i++) publish(admin, i, "k", format("v%d", i));
    publish(admin, 0, "k", "last");
    for (uint64_t tag = 1; tag <= 50; tag++) {
        raftwright_completion_t done = completion(admin);
        CHECK(done.code == RAFTWRIGHT_OK && done.tag == tag);
    }
    CHECK(!raftwright_published(admin, NULL, OUT) && strstr(raftwright_reply_json(reply), "last"));
}

TEST(a_queued_write_that_is_cancelled_or_freed_is_not_sent) {
    // Writes wait for a leader until the second founder starts.
    const char *first = free_address(), *second = free_address();
    const char *seeds = format("%s,%s", first, second);
    raftwright_config_t *config =
        CONFIG("name", "n1", "data_dir", "n1", "listen", first, "seeds", seeds, "expect", "2");
    raftwright_node_t *node = own_node(start_only(config, machine_of(new_counter())));
    raftwright_node_t *admin = own_node(connect_to(node)), *freed = connect_to(node);
    for (int i = 0; i < 2; i++) {
        publish(i ? freed : admin, 1, "early", "v");
        publish(i ? freed : admin, 2, "unwanted", "v");
    }
    CHECK(cancel(admin, 2) && is(status(admin)->name, "n1"));
    OK(raftwright_node_free(freed));

    config =
        CONFIG("name", "n2", "data_dir", "n2", "listen", second, "seeds", seeds, "expect", "2");
    own_node(start(config, machine_of(new_counter())));
    // The freed client has as long as these take to send what it should not.
    for (int i = 0; i < 20; i++) publish(admin, 0, "late", "v");
    OK(raftwright_published(admin, NULL, OUT));
    const char *published = raftwright_reply_json(reply);
    CHECK(strstr(published, "early") && !strstr(published, "unwanted"));
}

TEST(a_submitted_policy_completes_inside_the_call) {
    raftwright_node_t *node = single();
    for (int i = 0; i < 100; i++) {
        raftwright_completion_t done;
        size_t count;
        OK(raftwright_policy(node, TAG(1), OUT));
        OK(raftwright_node_poll(node, 0, &done, 1, &count, ERR));
        CHECK(count == 1 && raftwright_reply_policy(done.reply));
    }
}

TEST(each_form_of_a_json_request_works_on_a_node_and_on_an_admin_client) {
    raftwright_node_t *askers[2] = {single()};
    OK(raftwright_admin_new(raftwright_node_address(askers[0]), NULL, TIMEOUT_MS, &askers[1], ERR));
    own_node(askers[1]);
    // docs/c.md lists these.
    const struct {
        const char *json, *answer;
        bool is_write;
    } forms[] = {
        {"\"status\"", "\"state\":\"ready\"", false},
        {"\"members\"", "\"failure_tolerance\":0", false},
        {"\"history\"", "\"voters\":[\"n1\"]", false},
        {"\"policy\"", "\"min_voters\":1", false},
        {"{\"plan\": {\"remove\": [\"n1\"]}}", "\"refusal\":{", false},
        {"{\"change\": {\"promote\": [\"n1\"], \"force\": true}}", "\"members\"", true},
        {"{\"scale\": {\"voters\": \"auto\"}}", "\"members\"", true},
        {"{\"set_policy\": {\"stable_for\": \"2s\"}}", "\"2s\"", true},
        {"{\"transfer\": {\"to\": \"n1\"}}", "\"leader\":true", true},
        {format("{\"publish\": {\"publication\": {\"k\": \"v\", \"old\": null}, \"token\": %d}}",
                (int)lead(askers[0])),
         "null", true},
        {"{\"published\": {\"stale\": false, \"max_age\": \"1m\"}}", "\"value\":\"v\"", false},
        {"{\"backup\": \"backup\"}", "\"bytes\"", false},
    };
    for (int i = 0; i < 2; i++) {
        for (size_t form = 0; form < sizeof forms / sizeof *forms; form++) {
            CHECK(raftwright_request_is_write(forms[form].json) == forms[form].is_write);
            OK(raftwright_request(askers[i], NULL, forms[form].json, OUT));
            CHECK(strstr(raftwright_reply_json(reply), forms[form].answer));
        }
        CHECK(raftwright_request(askers[i], NULL, "\"safe_to_stop\"", OUT) ==
              RAFTWRIGHT_WOULD_LOSE_QUORUM);
        OK(raftwright_request(askers[i], TAG(1), "\"status\"", OUT));
        CHECK(is(raftwright_reply_status(completion(askers[i]).reply)->name, "n1"));
    }
}

TEST(an_admin_client_bears_a_node_of_another_release) {
    static const raftwright_pair_t edits[] = {{"\"ready\"", "\"later\""},
                                              {"\"cluster_id\"", "\"unknown_id\""},
                                              {"\"applied_index\"", "\"unknown_field\""},
                                              {"\"held\":false", "\"held\": true"},
                                              {"\"feature_level\"", "\"unknown_level\""},
                                              {"\"tags\"", "\"hats\""},
                                              {"unknown_member", "a_later_reason"},
                                              {0}};
    raftwright_node_t *admin = admin_by_relay(single(), NULL, edits);
    const raftwright_status_t *found = status(admin);
    CHECK(found->state == RAFTWRIGHT_STATE_UNKNOWN && is(found->state_name, "unknown"));
    CHECK(found->cluster_id == 0 && found->applied_index == 0 && found->commit_index > 0);
    CHECK(found->held && found->feature_level == 0);
    CHECK(found->membership->voter_count == 1 && found->membership->members[0]->tag_count == 0);
    FAILS(raftwright_transfer(admin, NULL, "nobody", OUT), INCOMPATIBLE_VERSION, "nobody");
}

TEST(a_set_key_beats_the_environment_which_beats_the_file) {
    CHECK(system("printf 'name = \"file\"\\ndata_dir = \"file\"\\nlisten = \"127.0.0.1:0\"\\nport "
                 "= 80' >f.toml") == 0);
    CHECK(!setenv("RAFTWRIGHT_NAME", "variable", 1) &&
          !setenv("RAFTWRIGHT_DATA_DIR", "variable", 1));
    raftwright_config_t *config = CONFIG("name", "set");
    OK(raftwright_config_environment(config, ERR));
    OK(raftwright_config_file(config, "f.toml", ERR));
    FAILS(raftwright_config_validate(config, ERR), INVALID_CONFIG, "port");
    OK(raftwright_config_claim(config, "port", ERR));
    CHECK(!raftwright_config_claimed(config, "port", OUT) &&
          is(raftwright_reply_text(reply), "80"));
    CHECK(is(status(own_node(start_only(config, machine_of(new_counter()))))->name, "set"));
    CHECK(access("variable", F_OK) == 0);
}
