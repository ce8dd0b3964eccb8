/* Preloaded, it stands between one node and its system calls.
 *
 * The file that NODE_CONTROL names holds a fault and the paths that have it, such as `full *.sst`:
 *
 *   full    One more write is cut short, and the rest fail with ENOSPC.
 *   broken  Syncs fail with EIO.
 *   thin    Syncs fail with ENOSPC, as on a volume that was promised more than there is.
 *   slow    Syncs take 20 ms more, so that whatever does not wait for them gets ahead.
 *   crawling  Syncs take 2.5 s more, which is longer than any election timeout.
 *
 * Or it holds the MiB that the disk is to report as free, such as `free 40`.
 *
 * If the file that SHARED_FILE names exists, calls are traced there; see trace.rs. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

static void name_of(int file, char path[PATH_MAX]) {
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length > 0 ? length : 0] = 0;
}

static void read_control(char text[PATH_MAX]) {
    int control = open(getenv("NODE_CONTROL"), O_RDONLY | O_CLOEXEC);
    ssize_t length = control < 0 ? 0 : read(control, text, PATH_MAX - 1);
    text[length > 0 ? length : 0] = 0;
    if (control >= 0) {
        close(control);
    }
}

static bool has_fault(const char *fault, const char *path) {
    char text[PATH_MAX];
    read_control(text);
    char *pattern = strchr(text, ' ');
    return pattern && !strncmp(text, fault, strlen(fault)) && !fnmatch(pattern + 1, path, 0);
}

/* One append for each line, so that the lines of all nodes are whole and in the order of events. */
static void trace(const char *event, const char *path, const struct iovec *parts, size_t count) {
    int shared = open(getenv("SHARED_FILE"), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (shared < 0) {
        return;
    }
    char *line;
    size_t length;
    FILE *to = open_memstream(&line, &length);
    fprintf(to, "%s\t%s\t%s\t", strrchr(getenv("NODE_CONTROL"), '/') + 1, event, path);
    for (size_t part = 0; part < count; part++) {
        for (size_t at = 0; at < parts[part].iov_len; at++) {
            fprintf(to, "%02x", ((const unsigned char *)parts[part].iov_base)[at]);
        }
    }
    fputc('\n', to);
    fclose(to);
    syscall(SYS_write, shared, line, length);
    free(line);
    close(shared);
}

ssize_t write(int file, const void *bytes, size_t count) {
    static atomic_flag was_cut = ATOMIC_FLAG_INIT;
    char path[PATH_MAX];
    name_of(file, path);
    if (has_fault("full", path)) {
        if (atomic_flag_test_and_set(&was_cut) || count < 2) {
            errno = ENOSPC;
            return -1;
        }
        count /= 2;
    }
    ssize_t written = syscall(SYS_write, file, bytes, count);
    /* Only filler is appended. RocksDB writes over it, from an offset of its own. */
    if (written > 0 && !fnmatch("*/log/*.log", path, 0) && !(fcntl(file, F_GETFL) & O_APPEND)) {
        trace("wrote", path, &(struct iovec){(void *)bytes, (size_t)written}, 1);
    }
    return written;
}

/* How RocksDB writes a table past the page cache. */
ssize_t pwrite(int file, const void *bytes, size_t count, off_t offset) {
    char path[PATH_MAX];
    name_of(file, path);
    if (has_fault("full", path)) {
        errno = ENOSPC;
        return -1;
    }
    return syscall(SYS_pwrite64, file, bytes, count, offset);
}

ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t offset) {
    return pwrite(file, bytes, count, offset);
}

int fstatvfs(int file, struct statvfs *found) {
    struct statfs real;
    if (fstatfs(file, &real)) {
        return -1;
    }
    char text[PATH_MAX];
    read_control(text);
    unsigned long mebibytes;
    if (sscanf(text, "free %lu", &mebibytes) == 1) {
        real.f_bavail = (mebibytes << 20) / real.f_frsize;
    }
    *found = (struct statvfs){
        .f_frsize = real.f_frsize, .f_blocks = real.f_blocks, .f_bavail = real.f_bavail};
    return 0;
}

static int sync_by(long call, int file) {
    char path[PATH_MAX], event[128];
    name_of(file, path);
    /* A sync promises nothing about bytes that are written while it runs. */
    struct statx before = {0};
    statx(file, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &before);
    bool is_thin = has_fault("thin", path);
    if (is_thin || has_fault("broken", path)) {
        errno = is_thin ? ENOSPC : EIO;
        return -1;
    }
    if (has_fault("slow", path)) {
        usleep(20000);
    }
    if (has_fault("crawling", path)) {
        usleep(2500000);
    }
    if (syscall(call, file)) {
        return -1;
    }
    unsigned long long born = before.stx_btime.tv_sec * 1000000000ull + before.stx_btime.tv_nsec;
    snprintf(event, sizeof event, "synced %llu %llu %llu", before.stx_ino, born, before.stx_size);
    trace(event, path, NULL, 0);
    return 0;
}

int fsync(int file) { return sync_by(SYS_fsync, file); }

int fdatasync(int file) { return sync_by(SYS_fdatasync, file); }

ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
    char path[PATH_MAX], event[64];
    name_of(socket, path);
    trace("sending", path, message->msg_iov, message->msg_iovlen);
    ssize_t sent = syscall(SYS_sendmsg, socket, message, flags);
    int error = errno;
    snprintf(event, sizeof event, "sent %zd", sent > 0 ? sent : 0);
    trace(event, path, NULL, 0);
    errno = error;
    return sent;
}
