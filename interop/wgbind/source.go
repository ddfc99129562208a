package wgbind

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

// oobSize holds the control messages of [dgram.Endpoint.ReadBatch].
const oobSize = 64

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

// destinations finds the local address that a datagram was sent to. Parsing
// allocates, and most datagrams have the same control messages as the one before,
// so it keeps its last answer.
type destinations struct {
	oob  []byte
	addr netip.Addr
}

func (d *destinations) parse(oob []byte, is4 bool) (netip.Addr, error) {
	if bytes.Equal(oob, d.oob) {
		return d.addr, nil
	}
	var dst net.IP
	var err error
	if is4 {
		var cm ipv4.ControlMessage
		err = cm.Parse(oob)
		dst = cm.Dst
	} else {
		var cm ipv6.ControlMessage
		err = cm.Parse(oob)
		dst = cm.Dst
	}
	if err != nil {
		return netip.Addr{}, err
	}
	d.oob = append(d.oob[:0], oob...)
	d.addr, _ = netip.AddrFromSlice(dst) // zero without PKTINFO, and then the route chooses
	return d.addr, nil
}
