// Preloaded into Redis. Beside each file that it syncs, this notes how much is now on the disk.
#define _GNU_SOURCE
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int fdatasync(int descriptor) {
  struct stat before;
  char link[64], file[PATH_MAX] = "", note[PATH_MAX + 8];
  if (fstat(descriptor, &before) || syscall(SYS_fdatasync, descriptor)) return -1;
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  if (readlink(link, file, sizeof file - 1) < 0) return -1;
  snprintf(note, sizeof note, "%s.synced", file);
  FILE *sizes = fopen(note, "a");
  if (!sizes) return -1;
  fprintf(sizes, "%lld\n", (long long)before.st_size);
  return fclose(sizes);
}
