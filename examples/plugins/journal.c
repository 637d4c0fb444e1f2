/* An interceptor: writes who connected, and the size of every payload produced, to journal.txt in the data folder.
 *
 *     cc -shared -fPIC -O2 journal.c -o DIR/interceptors/libjournal.so
 *     brokerInterceptors=journal
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "parkes_plugin.h"

static int is(parkes_bytes text, const char *expected) {
    return text.size == strlen(expected) && memcmp(text.data, expected, text.size) == 0;
}

/* Clients choose their names, so keep line breaks and escapes out of the file. */
static void put(FILE *file, parkes_bytes text, char after) {
    for (size_t i = 0; i < text.size; i++) {
        fputc(text.data[i] < ' ' ? '?' : text.data[i], file);
    }
    fputc(after, file);
}

uint32_t parkes_abi_version(void) {
    return PARKES_ABI_VERSION;
}

int parkes_open(const char *data_dir, void **state) {
    char path[4096];
    if (snprintf(path, sizeof path, "%s/journal.txt", data_dir) >= (int)sizeof path) {
        return 1;
    }
    *state = fopen(path, "a");
    return *state == NULL;
}

int parkes_on_event(void *state, const parkes_event *event) {
    FILE *file = state;
    if (is(event->kind, "producer_created") || is(event->kind, "consumer_created")) {
        parkes_bytes key, value;
        put(file, event->kind, ' ');
        for (uint64_t i = 0; event->metadata(event, i, &key, &value); i++) {
            put(file, key, '=');
            put(file, value, ' ');
        }
        put(file, event->topic, '\n');
    } else if (is(event->kind, "message_produced")) {
        parkes_bytes headers, payload;
        for (uint64_t i = 0; event->entry(event, i, &headers, &payload); i++) {
            fprintf(file, "%" PRId64 ":%" PRId64 " %zu bytes ", event->ledger_id, event->first_entry_id + (int64_t)i,
                    payload.size);
            put(file, event->topic, '\n');
        }
    }
    return fflush(file) != 0;
}
