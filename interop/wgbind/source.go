package wgbind

import (
	"errors"
	"net/netip"
	"syscall"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

// sendFrom returns the control message that makes src a datagram's source, or nil
// for the zero address.
func sendFrom(src netip.Addr) []byte {
	switch {
	case src.Is4():
		return (&ipv4.ControlMessage{Src: src.AsSlice()}).Marshal()
	case src.Is6():
		return (&ipv6.ControlMessage{Src: src.AsSlice()}).Marshal()
	}
	return nil
}

// refusesSource reports whether err may mean that the source is not this host's. A
// kernel socket says that with ENETUNREACH or EINVAL.
func refusesSource(err error) bool {
	return errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.ENETUNREACH) || errors.Is(err, syscall.EINVAL)
}
