//go:build !linux

package carrier

import "syscall"

// IsICMP reports whether a receive that failed with errno passed on an ICMP error.
func IsICMP(errno syscall.Errno) bool {
	switch errno {
	case syscall.ECONNREFUSED, syscall.EHOSTUNREACH, syscall.ENETUNREACH, syscall.EHOSTDOWN, syscall.EMSGSIZE:
		return true
	}
	return false
}
