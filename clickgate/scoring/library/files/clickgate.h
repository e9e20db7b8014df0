/* Scores a clickgate model in your own process. Link clickgate.o and -lm. */
#ifndef CLICKGATE_H
#define CLICKGATE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What the functions return. clickgate_message says each in words. */
enum {
    CLICKGATE_OK,
    CLICKGATE_CANNOT_READ,
    CLICKGATE_NOT_A_BUNDLE,
    CLICKGATE_NEWER,
    CLICKGATE_OTHER_LIBRARY,
    CLICKGATE_DAMAGED,
    CLICKGATE_NO_MEMORY,
    CLICKGATE_CPU_LACKS,
    CLICKGATE_NO_SUCH_COLUMNS,
    CLICKGATE_NO_SUCH_OBJECTIVE,
    CLICKGATE_BAD_ARGUMENT,
    CLICKGATE_TOO_LARGE
};

typedef struct clickgate_model clickgate_model;

/* A value in UTF-8, as a cell of your log holds it. It need not end in a zero. An empty one is missing. */
typedef struct {
    const char *data;
    size_t length;
} clickgate_text;

/* One column of a call. Set either `texts` or, for a numeric field, `numbers`, where NaN is missing.
 * `count` is the number of rows; or 1 for the context, which holds for all rows and is encoded once;
 * or 0 to leave the column out. */
typedef struct {
    const clickgate_text *texts;
    const double *numbers;
    size_t count;
} clickgate_column;

typedef struct {
    char version[16];   /* The version that gave the scores, such as "v3". */
    int64_t age;        /* The seconds since its bundle was written. */
    int64_t unreadable; /* The values that could not be read, and were taken as missing. */
    int64_t degraded;   /* 1 if a row needed counts that have all expired, or an objective is not predicted. */
} clickgate_result;

/* Opens a bundle. `columns` names what each call will give, in that order. A column that the model does not
 * read is ignored, so name all that a later model may want. `objectives` names the scores that you want of each
 * row. With none, you get the main objective's. */
int clickgate_open(clickgate_model **model, const char *path,
                   const char *const *columns, size_t column_count,
                   const char *const *objectives, size_t objective_count);

/* Writes the first row's scores, then the second's, and so on. `result` may be NULL.
 * Any number of threads may call it at once. It allocates nothing and takes no lock. */
int clickgate_score(clickgate_model *model, const clickgate_column *columns, size_t rows,
                    double *scores, clickgate_result *result);

/* Swaps another bundle in while calls go on. After an error the old one stays. If the new model does not
 * predict an objective that was named, that score is NaN. */
int clickgate_reload(clickgate_model *model, const char *path);

/* Frees the model. No other call on it may be running. */
void clickgate_close(clickgate_model *model);

const char *clickgate_message(int status);

#ifdef __cplusplus
}
#endif

#endif
