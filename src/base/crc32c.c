#include "base/crc32c.h"

#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#if defined(__x86_64__)
#define HARDWARE __attribute__((target("sse4.2")))
#define CRC_WORD(crc, word) ((uint32_t)__builtin_ia32_crc32di(crc, word))
#define HAS_HARDWARE() __builtin_cpu_supports("sse4.2")
#elif defined(__aarch64__) && !defined(__clang__)
#include <sys/auxv.h>
#define HARDWARE __attribute__((target("+crc")))
#define CRC_WORD(crc, word) __builtin_aarch64_crc32cx(crc, word)
#define HAS_HARDWARE() ((getauxval(AT_HWCAP) & HWCAP_CRC32) != 0)
#endif

/* Bit-reflected: the top bit is the coefficient of x^0. */
#define POLYNOMIAL 0x82f63b78u

/* The instruction has a latency of three cycles and more than one can start in each, so several
 * streams are summed side by side and then joined. */
enum { STREAMS = 6, STREAM_SIZE = 16 << 10 };

static uint32_t byte_table[256];
static uint32_t stream_shift; /* x to the power of a stream's length in bits. */
static pthread_once_t tables_once = PTHREAD_ONCE_INIT;

static uint32_t times_x(uint32_t a) {
    return (a >> 1) ^ (a & 1 ? POLYNOMIAL : 0);
}

static uint32_t multiply(uint32_t a, uint32_t b) {
    uint32_t product = 0;
    for (; a; a <<= 1, b = times_x(b)) {
        if (a >> 31) product ^= b;
    }
    return product;
}

static void make_tables(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        byte_table[byte] = byte;
        for (int bit = 0; bit < 8; bit++) byte_table[byte] = times_x(byte_table[byte]);
    }
    stream_shift = times_x(1u << 31);
    for (int bits = 1; bits < 8 * STREAM_SIZE; bits *= 2) {
        stream_shift = multiply(stream_shift, stream_shift);
    }
}

#ifdef HARDWARE
static uint64_t load_word(const uint8_t *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

HARDWARE static uint32_t add_words(uint32_t crc, const uint8_t *bytes, size_t size) {
    const size_t round = (size_t)STREAMS * STREAM_SIZE;
    for (; size >= round; bytes += round, size -= round) {
        uint32_t sums[STREAMS] = {crc};
        for (size_t at = 0; at < STREAM_SIZE; at += 8) {
#pragma GCC unroll 6
            for (size_t s = 0; s < STREAMS; s++) {
                sums[s] = CRC_WORD(sums[s], load_word(bytes + s * STREAM_SIZE + at));
            }
        }
        crc = sums[0];
        for (int s = 1; s < STREAMS; s++) crc = multiply(crc, stream_shift) ^ sums[s];
    }
    for (size_t at = 0; at < size; at += 8) crc = CRC_WORD(crc, load_word(bytes + at));
    return crc;
}
#endif

uint32_t kiln_crc32c(uint32_t crc, const void *data, size_t size) {
    pthread_once(&tables_once, make_tables);
    const uint8_t *bytes = data;
    size_t at = 0;
    crc = ~crc;
#ifdef HARDWARE
    if (HAS_HARDWARE()) {
        at = size / 8 * 8;
        crc = add_words(crc, bytes, at);
    }
#endif
    for (; at < size; at++) crc = (crc >> 8) ^ byte_table[(crc ^ bytes[at]) & 0xff];
    return ~crc;
}
