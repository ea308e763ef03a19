/*
 * Hiding the cards from the driver in this one process, so that starting CUDA fails and takes
 * nothing from them. The environment is as it was, for libraries, forks and programs alike.
 */
#ifndef AFRESH_OS_HIDDEN_CARDS_H
#define AFRESH_OS_HIDDEN_CARDS_H

#include <stdbool.h>

/* The file of the driver that this process has loaded, or NULL. */
const char *cards_driver_path(void);

/* Loads that driver, which does not start it. False if they could not be hidden. */
bool cards_hide(const char *driver_path);
void cards_show(void);

#endif
