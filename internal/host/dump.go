package host

import (
	"errors"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Whole repeats a netlink listing that a change cut into, ten times at most.
func Whole[T any](list func() (T, error)) (all T, err error) {
	for range 10 {
		if all, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return all, err
}

// dump returns the messages of one of the kernel's tables. It waits for the kernel.
func (h *Host) dump(kind int, body []byte) ([][]byte, error) {
	messages, err := Whole(func() ([][]byte, error) {
		return h.dumpRequest(kind, body).Execute(unix.NETLINK_ROUTE, 0)
	})
	if errors.Is(err, netlink.ErrDumpInterrupted) {
		err = nil // the events of those changes are still to come
	}
	return messages, err
}

func (h *Host) dumpRequest(kind int, body []byte) *nl.NetlinkRequest {
	req := nl.NewNetlinkRequest(kind, unix.NLM_F_DUMP)
	req.Sockets = h.reader.dumps
	req.RawData = body
	return req
}

// routeHeader is struct rtmsg. A rule's struct fib_rule_hdr has the same layout, with
// its action in kind.
type routeHeader struct {
	family, destinationBits, sourceBits, tos, table, kind uint8
	flags                                                 uint32
}

func parseRouteHeader(b []byte) routeHeader {
	return routeHeader{
		family: b[0], destinationBits: b[1], sourceBits: b[2], tos: b[3],
		table: b[4], kind: b[7], flags: native.Uint32(b[8:]),
	}
}

func (r routeHeader) put(b []byte) {
	copy(b, []byte{r.family, r.destinationBits, r.sourceBits, r.tos, r.table, 0, 0, r.kind})
	native.PutUint32(b[8:], r.flags)
}

func (r routeHeader) bytes() []byte {
	b := make([]byte, unix.SizeofRtMsg)
	r.put(b)
	return b
}
