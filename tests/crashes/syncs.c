/* Loaded before the C library, so that a test hears of every sync, SQLite's too. */
#include <sys/syscall.h>
#include <unistd.h>

void (*on_sync)(int descriptor);

int fsync(int descriptor) {
    if (on_sync) on_sync(descriptor);
    return syscall(SYS_fsync, descriptor);
}

int fdatasync(int descriptor) { return fsync(descriptor); }
