package udp

import "golang.org/x/sys/unix"

// Peek implements endpoint.Peeker. It spares a quiet socket the buffers of a Read.
func (r *Reader) Peek() (some, known bool) {
	if r.buffers != nil || r.Sieve.Load() != nil || r.Stopped.Load() {
		return false, false
	}
	s := r.socket
	for range retries {
		s.mu.RLock()
		_, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(s.fd), 0, 0, unix.MSG_PEEK|unix.MSG_DONTWAIT, 0, 0)
		s.mu.RUnlock()
		if errno == 0 || !r.retry(errno) {
			return errno == 0, true
		}
	}
	return false, true
}
