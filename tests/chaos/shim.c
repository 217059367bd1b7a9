// A library that the fault test preloads into an agent, to stall or fill its disk, block its log and step its clock.
//
// The test steers it through a small file that both sides share. The file is mapped once, so it still works when the
// agent has no descriptor to spare. shim.rs is the other side.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

// The places in the control file, in the order of `Cell` in shim.rs.
enum cell {
    DISK_STALLED,
    DISK_FULL,
    LOG_BLOCKED,
    CLOCK_OFFSET,
    STALLED_CALLS,
    REFUSED_WRITES,
    BLOCKED_LOG_WRITES,
    SHIFTED_READINGS,
    CELLS
};

// These stand in for the file until the constructor has run.
static _Atomic int64_t no_faults[CELLS];
static _Atomic int64_t *cells = no_faults;
static const char *state_directory;

// The function that the program would have called without this library.
#define REAL(name) ((__typeof__(&name))find(#name, &(real_##name)))

static void *_Atomic real_open64, *_Atomic real_write, *_Atomic real_writev, *_Atomic real_fsync;
static void *_Atomic real_fdatasync, *_Atomic real_rename, *_Atomic real_unlink, *_Atomic real_clock_gettime;

static void *find(const char *name, void *_Atomic *found) {
    if (*found == NULL) {
        *found = dlsym(RTLD_NEXT, name);
    }
    return *found;
}

__attribute__((constructor)) static void map_control_file(void) {
    const char *control = getenv("SHIM_CONTROL");
    state_directory = getenv("SHIM_STATE_DIRECTORY");
    if (control == NULL || state_directory == NULL) {
        abort();
    }
    int descriptor = open(control, O_RDWR);
    if (descriptor < 0) {
        abort();
    }
    void *mapping = mmap(NULL, sizeof no_faults, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (mapping == MAP_FAILED) {
        abort();
    }
    close(descriptor);
    cells = mapping;
}

static void wait_while(enum cell fault, enum cell counter) {
    if (cells[fault]) {
        cells[counter]++;
    }
    while (cells[fault]) {
        usleep(10000);
    }
}

static bool is_state_path(const char *path) {
    return state_directory != NULL && strncmp(path, state_directory, strlen(state_directory)) == 0;
}

static bool is_on_faulty_disk(int descriptor) {
    if (!cells[DISK_STALLED] && !cells[DISK_FULL]) {
        return false;
    }
    char link[32];
    char path[PATH_MAX] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof path - 1) > 0 && is_state_path(path);
}

static void before_changing(const char *path) {
    if (is_state_path(path)) {
        wait_while(DISK_STALLED, STALLED_CALLS);
    }
}

static void before_syncing(int descriptor) {
    if (is_on_faulty_disk(descriptor)) {
        wait_while(DISK_STALLED, STALLED_CALLS);
    }
}

// Waits for as long as a fault blocks the write. Returns false, with errno set, if the write has to fail.
static bool may_write(int descriptor) {
    if (descriptor == STDERR_FILENO) {
        wait_while(LOG_BLOCKED, BLOCKED_LOG_WRITES);
        return true;
    }
    if (!is_on_faulty_disk(descriptor)) {
        return true;
    }
    wait_while(DISK_STALLED, STALLED_CALLS);
    if (cells[DISK_FULL]) {
        cells[REFUSED_WRITES]++;
        errno = ENOSPC;
        return false;
    }
    return true;
}

int open64(const char *path, int flags, ...) {
    mode_t mode = 0;
    if ((flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE) {
        va_list rest;
        va_start(rest, flags);
        mode = va_arg(rest, mode_t);
        va_end(rest);
    }
    if ((flags & O_ACCMODE) != O_RDONLY) {
        before_changing(path);
    }
    return REAL(open64)(path, flags, mode);
}

ssize_t write(int descriptor, const void *bytes, size_t count) {
    return may_write(descriptor) ? REAL(write)(descriptor, bytes, count) : -1;
}

ssize_t writev(int descriptor, const struct iovec *parts, int count) {
    return may_write(descriptor) ? REAL(writev)(descriptor, parts, count) : -1;
}

int fsync(int descriptor) {
    before_syncing(descriptor);
    return REAL(fsync)(descriptor);
}

int fdatasync(int descriptor) {
    before_syncing(descriptor);
    return REAL(fdatasync)(descriptor);
}

int rename(const char *from, const char *to) {
    before_changing(to);
    return REAL(rename)(from, to);
}

int unlink(const char *path) {
    before_changing(path);
    return REAL(unlink)(path);
}

int clock_gettime(clockid_t clock, struct timespec *reading) {
    int result = REAL(clock_gettime)(clock, reading);
    int64_t offset = cells[CLOCK_OFFSET];
    if (result == 0 && offset != 0 && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)) {
        cells[SHIFTED_READINGS]++;
        reading->tv_sec += offset;
    }
    return result;
}
