package dgram

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/advice"
)

// withNetTypes lets errors.As find in err what it would in package net's error for
// the same fault. The text stays, as it names the remedy.
func withNetTypes(op string, addr netip.AddrPort, err error) error {
	// *net.OpError asks only the error right inside it whether it is a timeout. This
	// also leaves alone the bare errno by which an ICMP error is known.
	if _, timed := err.(interface{ Timeout() bool }); timed || errors.Is(err, ErrAgain) {
		return err
	}
	errno, ok := errors.AsType[syscall.Errno](err)
	_, typed := errors.AsType[*os.SyscallError](err)
	switch {
	case !ok || typed:
		return err
	case errno == syscall.EAFNOSUPPORT:
		return advice.New(err.Error(), err, &net.AddrError{Err: "mismatched address family", Addr: addr.Addr().String()})
	case errno == syscall.EISCONN && op == "write":
		return advice.New(err.Error(), err, net.ErrWriteToConnected)
	}
	return advice.New(err.Error(), err, os.NewSyscallError(op, errno))
}
