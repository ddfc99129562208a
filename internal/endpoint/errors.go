package endpoint

import (
	"fmt"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/advice"
)

// The errors that lanes and owners share with the core.
var (
	ErrFamily    = advice.Add(syscall.EAFNOSUPPORT, `the endpoint is of the other address family: listen on "udp" and a wildcard to reach both`)
	ErrLocalPeer = advice.Add(syscall.EOPNOTSUPP, "the peer is this host, which AF_XDP cannot reach: use PathAuto or PathKernel")
)

var (
	errNoPeer    = advice.Add(syscall.EDESTADDRREQ, "the endpoint has no peer: give an address, or call Connect")
	errOtherPeer = advice.Add(syscall.EISCONN, "the endpoint is connected: send to its peer, or use Listen to reach several")
	errNoPort    = advice.Add(syscall.EINVAL, "the address has no port: give the peer's")
	errShut      = advice.Add(syscall.EPIPE, "CloseWrite has ended sending")
	errLinkDown  = advice.Add(syscall.ENETDOWN, "the link is down or has no carrier: check both of its ends")
)

func errTooLong(size, limit int) error {
	return advice.Add(syscall.EMSGSIZE, fmt.Sprintf("%d bytes, and the path takes %d: send less, or let Write fragment it", size, limit))
}
