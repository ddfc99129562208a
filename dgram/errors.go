package dgram

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/advice"
)

// IsICMP reports whether a read or a write failed for an ICMP error about an earlier
// datagram, and not for a fault of this host's. The endpoint stays usable.
func IsICMP(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	if !ok || op.Op != "read" && op.Op != "write" {
		return false
	}
	call, ok := op.Err.(*os.SyscallError) //nolint:errorlint // the nesting is what tells
	return ok && call.Syscall == op.Op
}

// socketErrnos are those with which a socket's calls fail too.
var socketErrnos = []syscall.Errno{
	syscall.EACCES, syscall.EADDRINUSE, syscall.EADDRNOTAVAIL, syscall.EDESTADDRREQ, syscall.EHOSTUNREACH,
	syscall.EINVAL, syscall.EMFILE, syscall.EMSGSIZE, syscall.ENETDOWN, syscall.ENETUNREACH, syscall.ENODEV,
}

// withNetTypes returns what package net's *net.OpError would hold for the same fault,
// with the remedy kept in its text.
func withNetTypes(op string, addr netip.AddrPort, err error) error {
	if errno, bare := err.(syscall.Errno); bare { //nolint:errorlint // an ICMP error
		return os.NewSyscallError(op, errno)
	}
	// *net.OpError asks only the error right inside it whether it is a timeout.
	if _, timed := err.(interface{ Timeout() bool }); timed || errors.Is(err, ErrAgain) {
		return err
	}
	errno, ok := errors.AsType[syscall.Errno](err)
	call, typed := errors.AsType[*os.SyscallError](err)
	if typed {
		op = call.Syscall
	}
	switch {
	case !ok:
		return err
	case errno == syscall.EAFNOSUPPORT && op == "write":
		return &net.AddrError{Err: err.Error(), Addr: addr.Addr().String()}
	case errno == syscall.EAFNOSUPPORT && !typed:
		return advice.New(err.Error(), err, &net.AddrError{Err: "mismatched address family", Addr: addr.Addr().String()})
	case errno == syscall.EISCONN && op == "write":
		return advice.New(err.Error(), err, net.ErrWriteToConnected)
	case strings.Contains(err.Error(), errno.Error()) && (slices.Contains(socketErrnos, errno) || op == "sendmsg"):
		return asSyscallError(op, errno, err)
	case typed:
		return err
	}
	return advice.New(err.Error(), err, os.NewSyscallError(op, errno))
}

// asSyscallError moves what err says beside its errno to before the call's name, which
// is the only room that an *os.SyscallError has. So the text ends as package net's does.
func asSyscallError(call string, errno syscall.Errno, err error) error {
	before, after, _ := strings.Cut(err.Error(), errno.Error())
	parts := []string{strings.TrimSuffix(strings.TrimSuffix(before, ": "), call), after, call}
	for i := range parts {
		parts[i] = strings.Trim(parts[i], ":, ")
	}
	name := strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), ": ")
	if !onlyCause(err, errno) {
		return os.NewSyscallError(name, advice.New(errno.Error(), err))
	}
	return os.NewSyscallError(name, errno)
}

// onlyCause reports whether errors.Is finds no other cause at the bottom of err.
func onlyCause(err error, errno syscall.Errno) bool {
	switch e := err.(type) { //nolint:errorlint // it walks the tree
	case interface{ Unwrap() error }:
		return onlyCause(e.Unwrap(), errno)
	case interface{ Unwrap() []error }:
		return !slices.ContainsFunc(e.Unwrap(), func(cause error) bool { return !onlyCause(cause, errno) })
	}
	return errors.Is(err, errno)
}
