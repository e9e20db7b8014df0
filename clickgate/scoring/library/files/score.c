/* Reads tab-separated rows under a header on standard input, and prints one score a line.
 *
 *     score [OBJECTIVE...] < rows.tsv
 *
 * It opens the model.bundle beside it, or the file that CLICKGATE_BUNDLE names. */
#define _GNU_SOURCE
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "clickgate.h"

enum { MOST_COLUMNS = 4096 };

static void fail(const char *where, const char *why) {
    fprintf(stderr, "%s: %s\n", where, why);
    exit(1);
}

/* Reads a line and cuts it at its tabs. Returns the number of cells, or 0 at the end of the input. */
static size_t read_cells(clickgate_text *cells) {
    static char *line;
    static size_t room;
    ssize_t length = getline(&line, &room, stdin);
    if (length < 0) return 0;
    while (length && (line[length - 1] == '\n' || line[length - 1] == '\r')) length--;
    size_t count = 0;
    for (char *start = line, *end = line + length; start <= end; count++) {
        if (count == MOST_COLUMNS) fail("input", "A line has too many columns.");
        char *tab = memchr(start, '\t', end - start);
        cells[count] = (clickgate_text){start, (tab ? tab : end) - start};
        start[cells[count].length] = 0;
        start += cells[count].length + 1;
    }
    return count;
}

int main(int argc, char **argv) {
    static clickgate_text cells[MOST_COLUMNS];
    static clickgate_column columns[MOST_COLUMNS];
    static const char *names[MOST_COLUMNS];
    static char program[4096], beside[4200];
    const char *path = getenv("CLICKGATE_BUNDLE");
    if (!path && readlink("/proc/self/exe", program, sizeof program - 1) < 0) fail("score", "Set CLICKGATE_BUNDLE.");
    if (!path) path = strcat(strcpy(beside, dirname(program)), "/model.bundle");

    size_t count = read_cells(cells), outputs = argc > 1 ? argc - 1 : 1;
    if (!count) fail("input", "It is empty. Give a header and then the rows.");
    for (size_t i = 0; i < count; i++) {
        names[i] = cells[i].data;
        columns[i] = (clickgate_column){.texts = &cells[i], .count = 1};
    }
    if (!strncmp(names[0], "\xEF\xBB\xBF", 3)) names[0] += 3; /* a byte order mark */

    clickgate_model *model;
    int status = clickgate_open(&model, path, names, count, (const char *const *)argv + 1, argc - 1);
    if (status) fail(path, clickgate_message(status));

    long line = 1, unreadable = 0, degraded = 0;
    for (size_t found; (found = read_cells(cells));) {
        char where[32];
        double scores[outputs];
        clickgate_result result;
        snprintf(where, sizeof where, "line %ld", ++line);
        if (count > 1 && found == 1 && !cells[0].length) continue;
        if (found != count) fail(where, "It has another number of columns than the header.");
        if ((status = clickgate_score(model, columns, 1, scores, &result))) fail(where, clickgate_message(status));
        for (size_t i = 0; i < outputs; i++) printf("%.9g%c", scores[i], i + 1 < outputs ? '\t' : '\n');
        unreadable += result.unreadable;
        degraded += result.degraded;
    }
    if (unreadable) fprintf(stderr, "%ld values could not be read, and were taken as missing.\n", unreadable);
    if (degraded) fprintf(stderr, "%ld rows are degraded: their counts have expired. Export again.\n", degraded);
    clickgate_close(model);
    return 0;
}
