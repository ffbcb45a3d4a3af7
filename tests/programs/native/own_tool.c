#include <stdio.h>

static int initialize(void) { return puts("the user's tool runs"), 1; }
static void finalize(void) {}

void *ompt_start_tool(void) {
    static void *tool[3] = {initialize, finalize};
    return tool;
}
