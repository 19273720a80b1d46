/* Preloaded into Redis, this adds to its wall clock the microseconds in the file $CLOCK_OFFSET.
 * libfaketime would do that, but a Redis built with jemalloc does not start under it. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>

static const volatile int64_t *offset;

__attribute__((constructor)) static void map_offset(void) {
  offset = mmap(NULL, 8, PROT_READ, MAP_SHARED, open(getenv("CLOCK_OFFSET"), O_RDONLY), 0);
}

static int64_t microseconds(void) {
  struct timespec real;
  clock_gettime(CLOCK_REALTIME, &real);
  return real.tv_sec * 1000000LL + real.tv_nsec / 1000 + (offset ? *offset : 0);
}

int gettimeofday(struct timeval *restrict now, void *restrict zone) {
  int64_t total = microseconds();
  now->tv_sec = total / 1000000;
  now->tv_usec = total % 1000000;
  return 0;
}

time_t time(time_t *copy) {
  time_t seconds = microseconds() / 1000000;
  return copy ? *copy = seconds : seconds;
}
