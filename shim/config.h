// Reads the little that the shim needs of a CNI config. Its annotations are a tenant's text, so this is a whole
// JSON tokenizer: nothing inside a string can pass for a key.
#include <stdbool.h>
#include <string.h>

enum { MAX_DEPTH = 64 };

// Part of the text. `start` is NULL where there is none.
struct span {
  const char *start, *end;
};

static const char *skip_space(const char *at, const char *end) {
  while (at < end && (*at == ' ' || *at == '\t' || *at == '\n' || *at == '\r')) at++;
  return at;
}

static int hex_digit(char c) {
  if (c >= '0' && c <= '9') return c - '0';
  c |= 0x20;
  return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

// Decodes one byte or escape of a string, and moves past it. Returns -1 at the closing quote, or if it is malformed.
static int next_char(const char **at, const char *end) {
  static const char written[] = "\"\\/bfnrt", meant[] = "\"\\/\b\f\n\r\t";
  const char *p = *at;
  if (p == end || *p == '"' || (unsigned char)*p < 0x20) return -1;
  if (*p != '\\') return (unsigned char)*(*at)++;
  if (end - p < 2) return -1;
  const char *simple = memchr(written, p[1], sizeof written - 1);
  if (simple) {
    *at += 2;
    return meant[simple - written];
  }
  if (p[1] != 'u' || end - p < 6) return -1;
  int code = 0;
  for (int i = 2; i < 6; i++) {
    int digit = hex_digit(p[i]);
    if (digit < 0) return -1;
    code = code * 16 + digit;
  }
  *at += 6;
  return code;
}

// Each skip_ function returns the end of what starts at `at`, or NULL if that is malformed.
static const char *skip_string(const char *at, const char *end) {
  if (at == end || *at++ != '"') return NULL;
  while (next_char(&at, end) >= 0) continue;
  return at < end && *at == '"' ? at + 1 : NULL;
}

static const char *skip_digits(const char *at, const char *end) {
  const char *first = at;
  while (at < end && *at >= '0' && *at <= '9') at++;
  return at > first ? at : NULL;
}

static const char *skip_number(const char *at, const char *end) {
  if (at < end && *at == '-') at++;
  at = at < end && *at == '0' ? at + 1 : skip_digits(at, end);
  if (at && at < end && *at == '.') at = skip_digits(at + 1, end);
  if (at && at < end && (*at == 'e' || *at == 'E')) {
    at++;
    if (at < end && (*at == '+' || *at == '-')) at++;
    at = skip_digits(at, end);
  }
  return at;
}

static const char *skip_word(const char *at, const char *end, const char *word) {
  size_t size = strlen(word);
  return (size_t)(end - at) >= size && !memcmp(at, word, size) ? at + size : NULL;
}

// `string` is well formed, and includes its quotes.
static bool string_is(struct span string, const char *text) {
  const char *at = string.start + 1;
  for (; *text; text++)
    if (next_char(&at, string.end) != *text) return false;
  return next_char(&at, string.end) < 0;
}

static const char *skip_value(const char *at, const char *end, int depth);

// Skips an object or an array. With a `key`, it sets `found` to that member's value; of duplicates, the last counts.
static const char *skip_items(const char *at, const char *end, int depth, const char *key, struct span *found) {
  char closer = *at == '{' ? '}' : ']';
  if (depth == MAX_DEPTH) return NULL;
  at = skip_space(at + 1, end);
  if (at < end && *at == closer) return at + 1;
  for (;;) {
    struct span name = {0};
    if (closer == '}') {
      name = (struct span){at, skip_string(at, end)};
      if (!name.end) return NULL;
      at = skip_space(name.end, end);
      if (at == end || *at != ':') return NULL;
      at = skip_space(at + 1, end);
    }
    struct span value = {at, skip_value(at, end, depth + 1)};
    if (!value.end) return NULL;
    if (key && name.start && string_is(name, key)) *found = value;
    at = skip_space(value.end, end);
    if (at < end && *at == closer) return at + 1;
    if (at == end || *at != ',') return NULL;
    at = skip_space(at + 1, end);
  }
}

static const char *skip_value(const char *at, const char *end, int depth) {
  if (at == end) return NULL;
  switch (*at) {
    case '{':
    case '[': return skip_items(at, end, depth, NULL, NULL);
    case '"': return skip_string(at, end);
    case 't': return skip_word(at, end, "true");
    case 'f': return skip_word(at, end, "false");
    case 'n': return skip_word(at, end, "null");
    default: return skip_number(at, end);
  }
}

static bool is_object(struct span value) { return value.start && *value.start == '{'; }

static struct span member(struct span object, const char *key) {
  struct span found = {0};
  if (is_object(object)) skip_items(object.start, object.end, 0, key, &found);
  return found;
}

// Whether an annotation is absent, blank, "[]" or "null". The agent judges anything else.
static bool names_nothing(struct span value) {
  if (!value.start) return true;
  if (*value.start != '"') return false;
  char text[5] = "";
  size_t size = 0;
  const char *at = value.start + 1;
  bool ended = false;
  for (int c; (c = next_char(&at, value.end)) >= 0;) {
    bool is_space = c == ' ' || c == '\t' || c == '\n' || c == '\r';
    if (is_space) ended = size > 0;
    else if (ended || size == sizeof text - 1 || c == 0 || c > 0x7f) return false;
    else text[size++] = (char)c;
  }
  return size == 0 || !strcmp(text, "[]") || !strcmp(text, "null");
}

struct config {
  // A `type: patchbay` network under another runtime, and not the member that follows the primary network.
  bool is_delegate;
  // These two are set only where they are objects.
  struct span prev_result, annotations;
  bool asks_for_nothing;
};

// Text that is not one JSON object gives an empty config.
static struct config read_config(const char *text, size_t size) {
  const char *end = text + size, *start = skip_space(text, end);
  struct span root = {start, skip_value(start, end, 0)};
  struct config config = {0};
  if (!root.end || skip_space(root.end, end) != end) return config;
  config.is_delegate = member(root, "driver").start;
  struct span prev_result = member(root, "prevResult");
  if (is_object(prev_result)) config.prev_result = prev_result;
  struct span annotations = member(member(root, "runtimeConfig"), "io.kubernetes.cri.pod-annotations");
  if (!is_object(annotations)) return config;
  config.annotations = annotations;
  config.asks_for_nothing = names_nothing(member(annotations, "k8s.v1.cni.cncf.io/networks")) &&
                            names_nothing(member(annotations, "v1.multus-cni.io/default-network"));
  return config;
}
