/* Preloaded, it changes what `statx` says about every file, as some sandboxes and mounts do.
 *
 * The file that NODE_CONTROL names holds any of these words:
 *
 *   unborn      No file has a birth time.
 *   renumbered  Each process sees other inode numbers. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static char words[64];

__attribute__((constructor)) static void read_words(void) {
    int control = open(getenv("NODE_CONTROL"), O_RDONLY | O_CLOEXEC);
    if (control >= 0) {
        if (read(control, words, sizeof words - 1) < 0) {
            abort();
        }
        close(control);
    }
}

int statx(int directory, const char *path, int flags, unsigned mask, struct statx *found) {
    int result = (int)syscall(SYS_statx, directory, path, flags, mask, found);
    if (result == 0 && strstr(words, "unborn")) {
        found->stx_mask &= ~STATX_BTIME;
    }
    if (result == 0 && strstr(words, "renumbered")) {
        found->stx_ino += (unsigned long long)getpid() << 32;
    }
    return result;
}
