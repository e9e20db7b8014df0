/* library BUNDLE ROWS SHARED THREADS PASSES < rows.tsv
 *
 * Times calls of ROWS rows each, whose first SHARED columns are the context, and prints the microseconds a row
 * and the mean score. A column whose name begins with # is passed as doubles. */
#define _GNU_SOURCE
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "clickgate.h"

enum { MOST_COLUMNS = 128, MOST_ROWS = 1 << 15 };
static clickgate_text texts[MOST_COLUMNS][MOST_ROWS];
static double numbers[MOST_COLUMNS][MOST_ROWS], mean;
static char *letters[MOST_COLUMNS];
static const char *names[MOST_COLUMNS];
static int is_number[MOST_COLUMNS];
static size_t columns, height, rows, shared, passes;
static clickgate_model *model;

static void *work(void *is_first) {
    double scores[rows], sum = 0;
    for (size_t pass = 0; pass < passes; pass++)
        for (size_t first = 0; first + rows <= height; first += rows) {
            clickgate_column given[MOST_COLUMNS];
            for (size_t i = 0; i < columns; i++)
                given[i] = (clickgate_column){is_number[i] ? NULL : &texts[i][first],
                                              is_number[i] ? &numbers[i][first] : NULL, i < shared ? 1 : rows};
            if (clickgate_score(model, given, rows, scores, NULL)) exit(1);
            for (size_t row = 0; row < rows; row++) sum += scores[row];
        }
    if (is_first) mean = sum / passes / (height - height % rows);
    return NULL;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    char *line = NULL, *rest, *cell;
    size_t room, threads = atoi(argv[4]);
    rows = atoi(argv[2]), shared = atoi(argv[3]);
    if (argc != 6 || getline(&line, &room, stdin) < 0) return 1;
    for (rest = strdup(line); (cell = strsep(&rest, "\t\n")) && rest; columns++) {
        is_number[columns] = *cell == '#';
        names[columns] = cell + is_number[columns];
        letters[columns] = malloc(MOST_ROWS * 256);
    }
    for (; getline(&line, &room, stdin) > 0; height++) {
        rest = line;
        for (size_t i = 0; i < columns; i++) {
            cell = strsep(&rest, "\t\n");
            numbers[i][height] = *cell ? atof(cell) : NAN;
            texts[i][height] = (clickgate_text){strcpy(letters[i], cell), strlen(cell)};
            letters[i] += strlen(cell);
        }
    }
    if (clickgate_open(&model, argv[1], names, columns, NULL, 0)) return 1;
    passes = 1, work(NULL), passes = atoi(argv[5]);

    pthread_t running[threads];
    double start = seconds();
    for (size_t i = 0; i < threads; i++) pthread_create(&running[i], NULL, work, i ? NULL : &mean);
    for (size_t i = 0; i < threads; i++) pthread_join(running[i], NULL);
    printf("%g %.9f\n", (seconds() - start) * 1e6 / threads / passes / (height - height % rows), mean);
}
