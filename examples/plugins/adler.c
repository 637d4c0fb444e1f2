/* A payload processor: appends an Adler-32 checksum to what is written, and checks it on reading.
 *
 *     cc -shared -fPIC -O2 adler.c -o DIR/processors/libadler.so
 *     brokerEntryPayloadProcessors=adler
 */
#include <string.h>

#include "parkes_plugin.h"

enum { SUM_SIZE = 4, MODULUS = 65521 };

static void checksum(const uint8_t *data, size_t size, uint8_t sum[SUM_SIZE]) {
    uint32_t low = 1, high = 0;
    for (size_t i = 0; i < size; i++) {
        low = (low + data[i]) % MODULUS;
        high = (high + low) % MODULUS;
    }
    const uint8_t big_endian[SUM_SIZE] = {high >> 8, high, low >> 8, low};
    memcpy(sum, big_endian, SUM_SIZE);
}

static int append(parkes_output *output, const uint8_t *data, size_t size) {
    uint8_t *room = output->extend(output, size);
    if (room == NULL) {
        return 1;
    }
    memcpy(room, data, size);
    return 0;
}

uint32_t parkes_abi_version(void) {
    return PARKES_ABI_VERSION;
}

int parkes_open(const char *data_dir, void **state) {
    (void)data_dir;
    *state = NULL;
    return 0;
}

int parkes_encode(void *state, parkes_bytes input, parkes_output *output) {
    (void)state;
    uint8_t sum[SUM_SIZE];
    checksum(input.data, input.size, sum);
    return append(output, input.data, input.size) || append(output, sum, SUM_SIZE);
}

int parkes_decode(void *state, parkes_bytes input, parkes_output *output) {
    (void)state;
    if (input.size < SUM_SIZE) {
        return 2;
    }
    size_t size = input.size - SUM_SIZE;
    uint8_t sum[SUM_SIZE];
    checksum(input.data, size, sum);
    return memcmp(sum, input.data + size, SUM_SIZE) != 0 ? 2 : append(output, input.data, size);
}
