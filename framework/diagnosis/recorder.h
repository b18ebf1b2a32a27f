/*
 * The files of log.recorder. Each is a copy of a status page, renewed whenever that has changed.
 * The page is not mapped from the file: truncation, a full disk or a lost server would then be a
 * signal or a stall in the middle of a call.
 */
#ifndef WEFT_DIAGNOSIS_RECORDER_H
#define WEFT_DIAGNOSIS_RECORDER_H

struct weft_status_page;

/** @p page is mapped from @p page_fd. NULL, after a warning, if there can be no record. */
struct weft_recorder *weft_recorder_open(const char *directory, struct weft_status_page *page,
                                         int page_fd);

/**
 * Takes the page and its descriptor. A process keeps the files of only a few ended communicators,
 * failed ones first.
 */
void weft_recorder_close(struct weft_recorder *recorder);

#endif
