// Reads texts, each after its length as four bytes, and prints a line of what the shim makes of each. Every text is
// in a buffer of its exact size, so that AddressSanitizer sees a read past its end.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "../../shim/config.h"

static void print_span(const char *text, struct span span) {
  printf(",[%td,%td]", span.start ? span.start - text : 0, span.start ? span.end - text : 0);
}

int main(void) {
  for (uint32_t size; fread(&size, sizeof size, 1, stdin) == 1;) {
    char *text = malloc(size);
    if (fread(text, 1, size, stdin) != size) return 1;
    struct config config = read_config(text, size);
    printf("[%d,%d", config.is_delegate, config.asks_for_nothing);
    print_span(text, config.prev_result);
    print_span(text, config.annotations);
    puts("]");
    free(text);
  }
  return 0;
}
