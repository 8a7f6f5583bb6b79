// The CNI plugin that runtimes execute. It hands each call to the agent and prints the answer.
//
// Protocol 1, over <run folder>/cni.sock. The request is a series of NUL-terminated strings: "patchbay/1",
// argv[0], each forwarded NAME=value, and an empty one; the standard input follows, up to the end of the
// stream. The reply is one digit, the exit code, then the standard output, then a NUL.
//
// With --exec it is the agent's step for running a plugin instead.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

enum { MAX_MESSAGE = 1024 * 1024, MAX_HEADER = 256 * 1024, MAX_PATH = 512 };
// The kubelet gives a sandbox's start or stop two minutes; an answer must come before that.
enum { ADD_WAITS_FOR_AGENT_MS = 10000, REPLY_TIMEOUT_S = 110, DEL_REPLY_TIMEOUT_S = 30 };
// A failed STATUS makes the node NotReady, which a restart of the agent must not do.
enum { STATUS_GRACE_S = 300 };
enum { ERR_IO = 5, ERR_INVALID_CONFIG = 7, ERR_TRY_AGAIN = 11, ERR_NOT_AVAILABLE = 50 };

// The agent writes its own folders over these when it installs the shim.
char run_folder[MAX_PATH] = "@run:/run/patchbay";
char spool_folder[MAX_PATH] = "@spool:/var/lib/patchbay/spool";

static char request[MAX_HEADER + MAX_MESSAGE + 1];
static size_t request_size;
static char reply[2 * MAX_MESSAGE];

static int fail(int code, const char *message, const char *details) {
  printf("{\"cniVersion\":\"1.1.0\",\"code\":%d,\"msg\":\"%s\",\"details\":\"%s\"}\n", code, message, details);
  return 1;
}

static int write_all(int fd, const char *data, size_t size) {
  while (size > 0) {
    ssize_t written = write(fd, data, size);
    if (written < 0 && errno != EINTR) return -1;
    if (written > 0) data += written, size -= (size_t)written;
  }
  return 0;
}

static ssize_t read_all(int fd, char *data, size_t capacity) {
  size_t size = 0;
  while (size < capacity) {
    ssize_t got = read(fd, data + size, capacity - size);
    if (got == 0) break;
    if (got < 0 && errno != EINTR) return -1;
    if (got > 0) size += (size_t)got;
  }
  return (ssize_t)size;
}

static int append(const char *text) {
  size_t size = strlen(text) + 1;
  if (request_size + size > MAX_HEADER) return -1;
  memcpy(request + request_size, text, size);
  request_size += size;
  return 0;
}

static int read_request(const char *self) {
  if (append("patchbay/1") || append(self)) return -1;
  for (char **variable = environ; *variable; variable++) {
    int forwarded = !strncmp(*variable, "CNI_", 4) || !strncmp(*variable, "PATCHBAY_", 9);
    if (forwarded && append(*variable)) return -1;
  }
  if (append("")) return -1;
  ssize_t size = read_all(STDIN_FILENO, request + request_size, MAX_MESSAGE + 1);
  if (size < 0 || size > MAX_MESSAGE) return -1;
  request_size += (size_t)size;
  return 0;
}

static int connect_to_agent(int wait_ms, int timeout_s) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  int length = snprintf(address.sun_path, sizeof address.sun_path, "%s/cni.sock", strchr(run_folder, ':') + 1);
  if (length >= (int)sizeof address.sun_path) return errno = ENAMETOOLONG, -1;
  struct timeval timeout = {.tv_sec = timeout_s};
  for (int waited = 0;; waited += 20) {
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0) return -1;
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    if (!connect(fd, (struct sockaddr *)&address, sizeof address)) return fd;
    int cause = errno;
    close(fd);
    if (waited >= wait_ms || (cause != ENOENT && cause != ECONNREFUSED)) return errno = cause, -1;
    usleep(20 * 1000);
  }
}

// Returns the agent's exit code, or -1 where no whole reply came.
static int ask_agent(int wait_ms, int timeout_s) {
  int fd = connect_to_agent(wait_ms, timeout_s);
  if (fd < 0 || write_all(fd, request, request_size) || shutdown(fd, SHUT_WR)) return -1;
  // The NUL comes sooner than the end of the stream.
  ssize_t size = 0, got;
  do {
    got = read(fd, reply + size, sizeof reply - (size_t)size);
    if (got < 0 && errno != EINTR) return -1;
    if (got > 0) size += got;
  } while (got != 0 && (size == 0 || reply[size - 1] != '\0'));
  if (size < 2 || reply[size - 1] != '\0') return errno = ECONNRESET, -1;
  return write_all(STDOUT_FILENO, reply + 1, (size_t)size - 2) ? 1 : reply[0] - '0';
}

// Leaves the request on disk, whole and synced, for the agent to carry out when it is back.
static int spool(void) {
  const char *path = strchr(spool_folder, ':') + 1;
  mkdir(path, 0700);
  int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return -1;
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  char draft[80], name[80];
  snprintf(draft, sizeof draft, "%lld%09ld-%d.new", (long long)now.tv_sec, now.tv_nsec, getpid());
  snprintf(name, sizeof name, "%lld%09ld-%d.del", (long long)now.tv_sec, now.tv_nsec, getpid());
  int fd = openat(folder, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (fd < 0) return -1;
  if (write_all(fd, request, request_size) || fsync(fd) || renameat(folder, draft, folder, name)) {
    int cause = errno;
    unlinkat(folder, draft, 0);
    return errno = cause, -1;
  }
  return fsync(folder);
}

// The first call that misses the agent leaves a mark, and the agent removes it when it serves again.
static int only_briefly_away(void) {
  int cause = errno;
  char path[MAX_PATH + 8];
  snprintf(path, sizeof path, "%s/away", strchr(run_folder, ':') + 1);
  int fd = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
  struct stat mark;
  int brief = fd >= 0 && !fstat(fd, &mark) && time(NULL) - mark.st_mtime < STATUS_GRACE_S;
  return errno = cause, brief;
}

// A threaded process cannot enter a mount namespace, so the agent has this step do it.
static int exec_plugin(const char *mount_namespace, char **plugin) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (*mount_namespace) {
    int fd = open(mount_namespace, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || setns(fd, CLONE_NEWNS)) return fail(ERR_IO, "cannot enter the host's mount namespace", strerror(errno));
  }
  // The agent's own descriptors close on exec, but not those that it inherited. Linux before 5.9 keeps them.
  syscall(SYS_close_range, 3, ~0U, 0);
  // Each argument is a place where the plugin may be, in the order of CNI_PATH.
  for (; *plugin; plugin++) {
    execv(*plugin, (char *[]){*plugin, NULL});
    if (errno != ENOENT && errno != ENOTDIR) return fail(ERR_IO, "cannot execute the plugin", strerror(errno));
  }
  return 127;
}

int main(int argc, char **argv) {
  if (argc > 3 && !strcmp(argv[1], "--exec")) return exec_plugin(argv[2], argv + 3);
  const char *command = getenv("CNI_COMMAND");
  if (!command) {
    fputs("Patchbay's CNI plugin. A container runtime calls it; people use the patchbay command.\n", stderr);
    return 1;
  }
  if (!strcmp(command, "VERSION")) {
    puts("{\"cniVersion\":\"1.1.0\",\"supportedVersions\":"
         "[\"0.1.0\",\"0.2.0\",\"0.3.0\",\"0.3.1\",\"0.4.0\",\"1.0.0\",\"1.1.0\"]}");
    return 0;
  }
  signal(SIGPIPE, SIG_IGN);
  if (read_request(argv[0])) return fail(ERR_INVALID_CONFIG, "the request is unreadable or over the limit of 1 MiB", "");

  // A plugin that the agent started has nobody to wait for once that agent is gone.
  int nested = getenv("PATCHBAY_PLUGIN_OF") != NULL;
  int is_del = !strcmp(command, "DEL");
  int wait_ms = !strcmp(command, "ADD") && !nested ? ADD_WAITS_FOR_AGENT_MS : 0;
  int code = ask_agent(wait_ms, is_del ? DEL_REPLY_TIMEOUT_S : REPLY_TIMEOUT_S);
  if (code >= 0) return code;
  if (is_del) {
    if (nested || !spool()) return 0;
    return fail(ERR_IO, "the Patchbay agent is away, and the DEL cannot be kept for it", strerror(errno));
  }
  int is_status = !strcmp(command, "STATUS");
  if (is_status && only_briefly_away()) return 0;
  return fail(is_status ? ERR_NOT_AVAILABLE : ERR_TRY_AGAIN,
              "the Patchbay agent on this node does not answer; see its Pod's status and log", strerror(errno));
}
