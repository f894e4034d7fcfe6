// Preloaded into the engine, which has no setting for its address: a wildcard IPv4 bind becomes 127.0.0.1.
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int socket, const struct sockaddr *address, socklen_t length) {
  struct sockaddr_in v4;
  if (address->sa_family == AF_INET) {
    v4 = *(const struct sockaddr_in *)address;
    if (v4.sin_addr.s_addr == INADDR_ANY) {
      v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
      address = (const struct sockaddr *)&v4;
    }
  }
  return syscall(SYS_bind, socket, address, length);
}
