/* swapping FIRST SECOND CALLS THREADS: scores in several threads while two bundles take turns.
 * Each score must be that of the version which gave it. Every tenth call has random bytes in its cells. */
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clickgate.h"

enum { COLUMNS = 5, ROWS = 5, SWAPS = 100 };
#define REQUIRE(condition) if (!(condition)) fprintf(stderr, "Failed: %s\n", #condition), exit(1)

static const char *names[COLUMNS] = {"price", "site", "tags", "look", "pairs"};
static const clickgate_text sites[ROWS] = {{"a", 1}, {"b", 1}, {"7.0", 3}, {"", 0}, {"xxxxxxxxx", 9}};
static const clickgate_text tags = {"a,b", 3};
static const double price = 2.5;
static const clickgate_column usual[COLUMNS] = {{0, &price, 1}, {sites, 0, ROWS}, {&tags, 0, 1}};
static clickgate_model *model;
static double expected[2][ROWS];
static atomic_long started;
static long calls;

/* Each text has an allocation of its exact size, so that valgrind sees any read past it. */
static void score_noise(unsigned *seed) {
    static const char likely[] = "0123456789.,-+e :|[]{}'\"$%\xc2\xa0\xe2\x80\x82N";
    clickgate_text texts[COLUMNS];
    clickgate_column columns[COLUMNS];
    double score;
    for (int column = 0; column < COLUMNS; column++) {
        size_t length = rand_r(seed) % 14;
        char *text = malloc(length);
        for (size_t i = 0; i < length; i++)
            text[i] = rand_r(seed) % 9 ? likely[rand_r(seed) % (sizeof likely - 1)] : rand_r(seed);
        texts[column] = (clickgate_text){text, length};
        columns[column] = (clickgate_column){&texts[column], 0, 1};
    }
    REQUIRE(clickgate_score(model, columns, 1, &score, NULL) == CLICKGATE_OK && score >= 0 && score <= 1);
    for (int column = 0; column < COLUMNS; column++) free((void *)texts[column].data);
}

static void *work(void *number) {
    unsigned seed = (size_t)number;
    for (long call; (call = started++) < calls;) {
        double scores[ROWS];
        clickgate_result result;
        if (call % 10 == 0) {
            score_noise(&seed);
            continue;
        }
        REQUIRE(clickgate_score(model, usual, ROWS, scores, &result) == CLICKGATE_OK);
        REQUIRE(!memcmp(scores, expected[result.version[1] - '1'], sizeof scores));
    }
    return NULL;
}

static long mapped_pages(void) {
    long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    REQUIRE(file && fscanf(file, "%ld", &pages) == 1);
    fclose(file);
    return pages;
}

int main(int argc, char **argv) {
    REQUIRE(argc == 5);
    size_t count = atoi(argv[4]);
    pthread_t threads[count];
    calls = atol(argv[3]);
    REQUIRE(clickgate_open(&model, argv[1], names, COLUMNS, NULL, 0) == CLICKGATE_OK);
    for (int version = 0; version < 2; version++) {
        REQUIRE(clickgate_reload(model, argv[1 + version]) == CLICKGATE_OK);
        REQUIRE(clickgate_score(model, usual, ROWS, expected[version], NULL) == CLICKGATE_OK);
    }
    REQUIRE(fabs(expected[0][0] - expected[1][0]) > 1e-3);
    for (size_t i = 0; i < count; i++) REQUIRE(!pthread_create(&threads[i], NULL, work, (void *)i));
    for (int swap = 0; swap < SWAPS; swap++) {
        while (started < calls / (SWAPS + 1) * (swap + 1)) sched_yield();
        REQUIRE(clickgate_reload(model, argv[1 + swap % 2]) == CLICKGATE_OK);
    }
    for (size_t i = 0; i < count; i++) pthread_join(threads[i], NULL);

    /* valgrind counts no mapping as a leak. One bundle's scratch space is over 60,000 pages. */
    long before = mapped_pages();
    for (int swap = 0; swap < 4; swap++) REQUIRE(clickgate_reload(model, argv[1 + swap % 2]) == CLICKGATE_OK);
    REQUIRE(mapped_pages() - before < 20000);
    clickgate_close(model);
    printf("%ld calls, %d swaps\n", calls, SWAPS);
}
