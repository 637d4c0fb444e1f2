/* The interface between Parkes and its plug-ins.
 *
 * A plug-in is a shared library that exports parkes_abi_version and parkes_open, and either parkes_on_event (an
 * interceptor) or parkes_encode and parkes_decode (a payload processor).
 *
 * Calls come from any thread, but one at a time. Whatever a call is given is valid only until it returns. The
 * functions that a plug-in exports return 0 for success, and must not throw, unwind or longjmp. A plug-in is never
 * unloaded, and runs with all the rights of the Parkes process.
 */
#ifndef PARKES_PLUGIN_H
#define PARKES_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PARKES_ABI_VERSION 1

/* Text is UTF-8 without a terminating zero. A value that an event does not have is empty. */
typedef struct parkes_bytes {
    const uint8_t *data;
    size_t size;
} parkes_bytes;

/* Return PARKES_ABI_VERSION. Parkes refuses a plug-in of another version. */
uint32_t parkes_abi_version(void);

/* Called once. What it stores in *state is passed to every later call. */
int parkes_open(const char *data_dir, void **state);

/* An event about messages covers a run of consecutive entries. */
typedef struct parkes_event {
    parkes_bytes kind; /* "message_produced" and so on; expect kinds that you do not know */
    parkes_bytes topic;
    parkes_bytes subscription;
    parkes_bytes producer;
    parkes_bytes consumer;
    parkes_bytes function;
    parkes_bytes connection; /* the client's address */
    parkes_bytes detail;     /* for an ack, "individual" or "cumulative" */
    uint64_t time_us;        /* since the Unix epoch */
    int64_t ledger_id;       /* -1 without entries */
    int64_t first_entry_id;  /* -1 without entries */
    uint64_t entries;
    uint64_t messages;
    uint64_t bytes;         /* produced and dispatched */
    uint64_t latency_us;    /* produced and dispatched: since the entries reached the broker */
    uint64_t redeliveries;  /* dispatched */
    uint64_t ack_ids;       /* acked: how many ids the command listed */
    int64_t sequence_id;    /* of a duplicate or a refused send, else -1 */
    double producer_rate;   /* produced: messages a second, lately */
    const int64_t *ack_set; /* acked, part of a batch: a set bit for each message that is still unacked */
    size_t ack_set_words;

    /* Produced and dispatched: an entry of the run, counted from 0. `headers` is Pulsar's MessageMetadata, and
     * `payload` is as it was sent, so perhaps batched and compressed. Returns 1, or 0 if there is no such entry. */
    int (*entry)(const struct parkes_event *event, uint64_t index, parkes_bytes *headers, parkes_bytes *payload);

    /* A pair of the producer's or consumer's metadata, counted from 0. Returns 1, or 0 if there is no such pair. */
    int (*metadata)(const struct parkes_event *event, uint64_t index, parkes_bytes *key, parkes_bytes *value);
} parkes_event;

/* The broker waits for this call, so be quick. A failure is counted and shown, and the traffic goes on. */
int parkes_on_event(void *state, const parkes_event *event);

typedef struct parkes_output {
    /* Adds `size` bytes to the output and returns where to write them, which holds until the next call.
     * Returns NULL if the output would pass 1 GiB. */
    uint8_t *(*extend)(struct parkes_output *output, size_t size);
} parkes_output;

/* Before a write. The input is opaque: an entry, or a piece of a function's state. A failure fails that write. */
int parkes_encode(void *state, parkes_bytes input, parkes_output *output);

/* After a read: give back exactly what parkes_encode was given. On failure nothing is passed on. */
int parkes_decode(void *state, parkes_bytes input, parkes_output *output);

#ifdef __cplusplus
}
#endif

#endif
